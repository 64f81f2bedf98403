import pytest

from gangop.kube.proxies import proxy_for

PROXY = "http://proxy.example:3128"


@pytest.mark.parametrize(
    ("host", "no_proxy", "direct"),
    [
        ("api.example", "", False),
        ("localhost:6443", "", True),
        ("127.0.0.2", "", True),
        ("[::1]:6443", "", True),
        ("[::ffff:127.0.0.1]", "", True),
        ("10.96.0.1", "a.example, 10.96.0.0/12", True),
        ("10.112.0.1", "10.96.0.0/12", False),
        ("[fd00::1]", "10.0.0.0/8,fd00::/8", True),
        ("[fd00::1]:6443", "[fd00::1]:6443", True),
        ("10.0.0.1", "10.0.0.1:443", True),
        ("10.0.0.1:6443", "10.0.0.1:443", False),
        ("10.0.0.1", ".0.1", False),
        ("api.example", "EXAMPLE", True),
        ("api.example", "api.example:443", True),
        ("api.example", "pi.example", False),
        ("api.example", ".api.example", False),
        ("api.example", "*.example", True),
        ("api.example", "other,*", True),
    ],
)
def test_the_exemptions_are_those_of_go(host, no_proxy, direct):
    chosen = proxy_for(f"https://{host}", {"https_proxy": PROXY, "no_proxy": no_proxy})
    assert chosen == (None if direct else PROXY)


def test_upper_case_wins_and_the_scheme_may_be_left_out():
    variables = {"HTTPS_PROXY": "proxy.example:3128", "https_proxy": "a", "HTTP_PROXY": "b"}
    assert proxy_for("https://api.example", variables) == PROXY
