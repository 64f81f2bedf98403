"""Files work as people save them."""

import json

import pytest
import yaml

from gangop.manifests import loader, parsing, scalars
from tests.builders import clique, clique_set
from tests.commands import gangop, text_of

A, B = (clique_set(name, clique("a", annotations={"note": "é 🚀"})) for name in "ab")
TEXT = text_of(A, B)
HEAD = "apiVersion: v1\nkind: ConfigMap\n"
FORMS = {
    "empty documents": f"---\n# Nothing.\n---\n{TEXT}---\n{{}}\n---\n...\n".encode(),
    "BOM and CRLF": TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": TEXT.encode("utf-16"),
    "joined BOMs": f"\ufeff{text_of(A)}\ufeff---\n{text_of(B)}".encode(),
    "List": text_of({"apiVersion": "v1", "kind": "List", "items": [A, B]}).encode(),
    "JSON array with tabs": json.dumps([A, B], indent="\t").encode(),
    "JSON stream": f"{json.dumps(A)}\n{json.dumps(B, indent=2)}".encode(),
    "UTF-32": TEXT.encode("utf-32"),
    "joined UTF-16": text_of(A).encode("utf-16") + f"---\n{text_of(B)}".encode("utf-16"),
    "JSON after a tab": f"\t{json.dumps(A)}\n {json.dumps(B)}\n\t\n".encode(),
    "JSON on one line": f"{json.dumps(A)}{json.dumps(B)}".encode(),
    "JSON arrays": f"{json.dumps([A])}\n{json.dumps([B])}".encode(),
    "joined UTF-16 JSON": json.dumps(A).encode("utf-16") + json.dumps(B).encode("utf-16"),
    "JSON with colons below": json.dumps([A, B], separators=(",", "\n:")).encode(),
    "JSON documents": f"---\n{json.dumps(A)}\n---\n{json.dumps(B)}\n".encode(),
    "JSON and then YAML": f"{json.dumps(A)}\n---\n{text_of(B)}".encode(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_the_same(form):
    documents, findings = parsing.parse("f", FORMS[form])
    assert ([each.body for each in documents], findings) == ([A, B], [])


@pytest.mark.parametrize(
    "text", ["a\x7fb", "a\x85b", "a \u2028 b", "k" * 1100, "<<", "12", '\\"]\\'], ids=range(7)
)
def test_json_keeps_its_keys_and_values(text):
    body = {"apiVersion": "v1", "kind": "X", text: [text, -1, 0.5, 1e-9, True, None, {}, []]}
    documents, findings = parsing.parse("f", json.dumps(body, ensure_ascii=False).encode())
    assert ([each.body for each in documents], findings) == ([body], [])


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_json_keeps_its_lines(ending):
    head = '{"apiVersion": "v1", "kind": "X",'
    lines = ["", head, '"a": ["\u2028",', "2]}", head, '"b": 1,', '"b": 2}', "---", "kind: X"]
    (first, _), findings = parsing.parse("f", ending.join(lines).encode())
    assert [first.line(path) for path in [(), ("a",), ("a", 0), ("a", 1)]] == [2, 3, 3, 4]
    assert [each.line for each in findings] == [7, 9]
    assert findings[0].message == "b is already on line 6. The last wins."


@pytest.mark.parametrize(
    ("written", "value"),
    [("! 12", "12"), ("|-\n  \\ud83d\\ude00", "\\ud83d\\ude00"), ("{!!str <<: {}}", {"<<": {}})],
)
def test_yaml_text_stays_text(written, value):
    (document,), _ = parsing.parse("f", f"{{}}\n---\n{HEAD}a: {written}".encode())
    assert document.body["a"] == value


def test_json_and_yaml_count_towards_one_limit(monkeypatch):
    monkeypatch.setattr(loader, "MOST_VALUES", 3)
    for data in (b"[[], [], []]", b"[[]]\n---\n- []"):
        assert "over 3 values" in parsing.parse("f", data)[1][0].message


def test_anchors_merge_and_are_copies():
    text = f"{HEAD}a: &a {{x: [1], z: 1}}\nb:\n  <<: *a\n  z: 2\n"
    (document,), findings = parsing.parse("f", text.encode())
    assert (document.body["b"], findings) == ({"x": [1], "z": 2}, [])
    assert document.body["b"]["x"] is not document.body["a"]["x"]
    assert [document.line(("b", key)) for key in "xz"] == [3, 6]


def test_the_last_value_and_the_last_anchor_win_as_in_kubectl():
    text = f"{HEAD}a: &a {{x: 1}}\nb: &a {{x: 2, x: 3}}\nc:\n  x: 4\n  <<: *a\n"
    (document,), findings = parsing.parse("f", text.encode())
    assert document.body["c"] == {"x": 3}
    assert list(map(str, findings)) == [
        "f:4: warning: x is already on line 4. The last wins.",
        "f:6: warning: The << below overrides x, as in kubectl. Put << first.",
    ]


def test_words_mean_what_they_do_to_kubectl_and_are_written_back():
    words = {"y": True, "Off": False, "0644": 420, "1e3": 1000, "0o17": 15, "0.5": 0.5}
    words |= {word: word for word in ("2026-01-01", "1:30", "500m", "1e999")}
    assert {word: scalars.resolve(word) for word in words} == words
    body = {"apiVersion": "v1", "kind": "X", "data": [*words, "a\n b\n", "", "<<", "a\x85b"]}
    text = scalars.dump([body])
    assert parsing.parse("f", text.encode())[0][0].body == yaml.safe_load(text) == body


def bomb(leaf):
    levels = (f"k{n + 1}: &k{n + 1} [{', '.join([f'*k{n}'] * 9)}]" for n in range(30))
    return "\n".join([f"k0: &k0 {leaf}", *levels])


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (bomb("x"), "Aliases expand"),
        (f"a: &a {'x' * 10**6}\nb: [{'*a, ' * 100}]", "2: error: Aliases expand"),
        ("a: &a [*a]", "1: error: The alias *a is inside"),
        ("a: &a 1\n---\nb: *a", "3: error: The alias *a has no anchor"),
        ("[" * 101 + "]" * 101, "levels deep"),
        (f"a: &a {'[' * 60}{']' * 60}\nb: {'[' * 60}*a{']' * 60}", "2: error: This is nested"),
        ("[" * 100_000, "nest"),
        ("#" * (loader.MOST_BYTES + 1), "over 16 MiB"),
        ("a:\n\tb: 1", "2: error: This is not valid YAML"),
        ('{"a": 1,\n"b" 2}', "2: error: This is not valid YAML or JSON"),
        ('{"a": "\\ud83d\\ude00",\n"b" 2}', "2: error: This is not valid YAML or JSON: Expecting"),
        ('{"a":\n"\\ud83d"}', "2: error: This is not valid YAML or JSON: found invalid Uni"),
        ('{}\n{"a": 1,\n"b" 2}', "3: error: This is not valid YAML or JSON: Expecting ':'"),
        ('a: "\\ud83d\\ude00"', "not surrogates"),
        ("a: {{ .Values.a }}", "render it first"),
        ("a: !!python/object/apply:os.getcwd []", "1: error: The tag"),
        ("a: 1", "apiVersion: is required"),
        (b"a: 1\nb: \xe9", "2: error: This is not UTF-8"),
        ("a: 1\nb: \0", "2: error: YAML does not allow"),
        (HEAD * 2, "3: error: apiVersion is already on line 1. Put ---"),
        ("hello", "not a Kubernetes object"),
        ("# Nothing.", "no objects"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_bad_input_is_refused_in_words(data, words):
    done = gangop("convert", "-f", "-", given=data)
    assert (done.exit_code, done.stdout) == (1, "")
    assert words in done.stderr


def test_folders_and_several_files(tmp_path):
    def names(*flags):
        done = gangop("convert", *flags, given=text_of(B))
        return [each["metadata"]["name"] for each in yaml.safe_load_all(done.stdout)]

    (tmp_path / "deep").mkdir()
    assert "no .yaml" in gangop("convert", "-f", tmp_path).stderr
    assert "No such file" in gangop("check", "-f", tmp_path / "absent").stderr
    (tmp_path / "a.JSON").write_text(json.dumps(A))
    (tmp_path / "deep/b.yml").write_text(text_of(B))
    for ignored in ("notes.txt", "._a.yaml"):
        (tmp_path / ignored).write_text("[")
    assert names("-f", tmp_path) == ["a"]
    assert names("-f", tmp_path, "-R") == names("-f", tmp_path, "-f", "-") == ["a", "b"]
