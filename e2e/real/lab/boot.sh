#!/usr/bin/env bash
# The first process of a node, in namespaces of its own. When it ends, so does all on the node.
set -euo pipefail
name=$1 address=$2 disk=$3 lab=$4 kubelet=$5

echo "$name" >/proc/sys/kernel/hostname
mount -t tmpfs tmpfs /run
for folder in var/lib var/log srv; do
  mkdir -p "$disk/$folder"
  mount --bind "$disk/$folder" "/$folder"
done
mkdir -p /srv/shared
mount --bind "$lab/state/shared" /srv/shared

# The kubelet insists on these settings, which are the whole machine's. It is shown files instead.
while read -r setting value; do
  if [ -e "/proc/sys/$setting" ]; then
    echo "$value" >"/run/${setting##*/}"
    mount --bind "/run/${setting##*/}" "/proc/sys/$setting"
  fi
done <<END
kernel/keys/root_maxbytes 25000000
kernel/keys/root_maxkeys 1000000
kernel/panic 10
kernel/panic_on_oops 1
vm/overcommit_memory 1
vm/panic_on_oom 0
END
mount --make-rshared /

containerd --config "$disk/containerd.toml" &
until [ -S /run/containerd/containerd.sock ]; do
  kill -0 $!
  sleep 0.1
done
for archive in "$lab"/images/*.tar; do
  ctr --namespace k8s.io images import "$archive"
done
"$kubelet" --config "$disk/kubelet.json" --kubeconfig "$lab/state/kubeconfig" \
  --node-ip "$address" --root-dir /var/lib/kubelet &
wait -n
