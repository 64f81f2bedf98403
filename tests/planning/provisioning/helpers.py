"""A cluster in memory that has the stand-in for a node autoscaler."""

from tests.autoscaler import BUFFER, REQUEST, TEMPLATE, Autoscaler, stages_of
from tests.rig import Rig


class Cloud(Rig):
    def __init__(self, *groups, apis=(REQUEST,), nodes=0, **config):
        self.apis = apis
        super().__init__(nodes, **config)

        def write(request, status):
            self.put(request | {"status": status})

        self.autoscaler = Autoscaler(self.all, write, *groups, kinds=apis)

    def restart(self):
        super().restart()
        self.serve(*self.apis)

    def ask(self, *manifests):
        """Until the autoscaler has answered. Returns the requests."""
        for manifest in manifests:
            self.put(manifest)
        self.settle()
        self.autoscaler.loop(self.now)
        self.settle()
        return self.requests()

    def deliver(self):
        """Brings the nodes that were bought. The autoscaler looks on between all steps."""
        for node in self.autoscaler.bought:
            if ("Node", node["metadata"]["name"]) not in self.objects:
                for stage in stages_of(node):
                    self.put(stage)
                    self.ask()
        self.converge()
        self.ask()

    def minutes(self, count, each_time=lambda: None):
        for _ in range(count // 5):
            self.ask()
            each_time()
            self.wait(300)
        self.ask()

    def requests(self):
        return self.all(REQUEST) + self.all(BUFFER)

    def leftovers(self):
        return self.requests() + self.all(TEMPLATE)

    def counts(self):
        """For each request, how many pods of each kind it is for."""
        sets = (each["spec"].get("podSets", [each["spec"]]) for each in self.requests())
        return sorted(sorted(s.get("count") or s["replicas"] for s in own) for own in sets)

    def template(self):
        (found,) = self.all(TEMPLATE)
        return found["template"]

    def message(self, name="s"):
        return self.status("PodCliqueSet", name)["message"]

    def record(self, name="s-0"):
        return self.status("PodGang", name).get("nodeRequest")

    def answer(self, kind, words="It says so", holds=True):
        for request in self.requests():
            said = {"type": kind, "status": str(holds), "message": words}
            self.put(request | {"status": {"conditions": [said]}})
        self.settle()
