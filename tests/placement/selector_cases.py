"""Selectors with their answers on one device. e2e/test_device_fit.py asks the scheduler too."""

# ruff: noqa: E501

DRIVER = "cel.example.com"
DEVICE = {
    "name": "d",
    "attributes": {
        "model": {"string": "NVIDIA H100 80GB"},
        "index": {"int": 3},
        "healthy": {"bool": True},
        "driverVersion": {"version": "570.86.15-rc.2+x"},
        "address": {"string": "10.1.2.3"},
        "other.example.com/numa": {"int": 1},
    },
    "capacity": {"memory": {"value": "80Gi"}},
}
_SHORT = {
    "OWN": f"device.attributes['{DRIVER}']",
    "MODEL": f"device.attributes['{DRIVER}'].model",
    "INDEX": f"device.attributes['{DRIVER}'].index",
    "VERSION": f"device.attributes['{DRIVER}'].driverVersion",
    "MEMORY": f"device.capacity['{DRIVER}'].memory",
}

_TRUE = r"""
device.driver == "cel.example.com" && !device.allowMultipleAllocations
OWN.healthy // A comment.
device.attributes['other.example.com'].numa == 1 && size(device.attributes['none']) == 0
'other.example.com' in device.attributes && !('none' in device.attributes)
has(OWN.model) && !has(OWN.nothing) && 'index' in OWN && OWN['mo' + 'del'] == MODEL
size(OWN) == 5 && OWN.exists(k, k.startsWith('driver')) && device.attributes.size() == 2
OWN.nothing == 1 || true
!(OWN.nothing == 1 && false)
INDEX != 'three' && INDEX == 3.0 && INDEX == 3u && INDEX < 3.5 && OWN.healthy != 1
-7 / 2 == -3 && -7 % 2 == -1 && 0x10 + 2 * 3 - 1 == 21 && 1e1 / 4.0 == 2.5 && !!true && - -1 == 1
(INDEX > 2 ? 'a' : 'b') == 'a' && -9223372036854775808 < 0 && 5u - 2u == 3u
int('42') == 42 && int(2.9) == 2 && string(INDEX) == '3' && double('1.5') == 1.5 && bool('true')
string(1.5) == '1.5' && string(100.0) == '100' && string(1e21) == '1e+21' && string(b'a') == 'a'
'\x41\u00e9\101\n' == "AéA\n" && r'\d' == '\\d' && '''it's''' == "it's" && size(b'\xffé') == 3
MODEL.lowerAscii().contains('h100') && 'aé'.upperAscii() == 'Aé' && MODEL.endsWith('GB')
MODEL.split(' ')[1] == 'H100' && 'a,b,c'.split(',', 2) == ['a', 'b,c'] && 'a'.split(',', 0) == []
'abc'.split('') == ['a', 'b', 'c'] && 'abc'.split('', 2) == ['a', 'bc']
'banana'.replace('a', 'o', 2) == 'bonona' && ' a '.trim() == 'a' && 'ab'.charAt(2) == ''
'banana'.indexOf('a', 2) == 3 && 'banana'.lastIndexOf('a', 4) == 3 && 'a'.lastIndexOf('b') == -1
MODEL.substring(7, 11) == 'H100' && strings.quote('"') == '"\\""'
'%s-%d%%'.format(['gpu', 3]) == 'gpu-3%'
MODEL.matches('(?i)h1[0-9]{2}') && !MODEL.matches('^H') && MODEL.find('[0-9]+') == '100'
MODEL.findAll('[0-9]+') == ['100', '80'] && MODEL.findAll('[0-9]', 1) == ['1']
'baaac'.findAll('a*') == ['', 'aaa', '']
[1, 2, 3].all(x, x > 0) && [1, 2].exists_one(x, x == 2) && [1, 2].filter(x, x > 1) == [2]
[1, 2, 3].map(x, x > 1, x * 2) == [4, 6] && {'a': 1}.map(k, k) == ['a'] && [0, 1].exists(x, 1 / x == 1)
[5, 6].all(i, v, v == i + 5) && {'a': 1}.exists(k, v, k == 'a' && v == 1) && [1].existsOne(i, v, v == 1)
[5, 6].transformList(i, v, i > 0, v + i) == [7] && {'a': 1}.transformMap(k, v, v + 1) == {'a': 2}
{'a': 'b'}.transformMapEntry(k, v, {v: k}) == {'b': 'a'}
[1, 2].isSorted() && [1, 2].sum() == 3 && [2, 1].min() == 1 && [1.0, 2.5].max() == 2.5
[1, 2, 1].indexOf(1) == 0 && [1, 2, 1].lastIndexOf(1) == 2 && [1] + [2] == [1, 2] && INDEX in [3]
sets.contains([1, 2], [2]) && sets.equivalent([1, 1], [1]) && !sets.intersects([1], [2])
OWN.?nothing.orValue(7) == 7 && OWN[?'index'].value() == 3 && !OWN.?nothing.hasValue()
OWN.?nothing.or(OWN.?index).optMap(x, x + 1) == optional.of(4) && [?OWN.?nothing].size() == 0
{'a': {'b': 1}}.?a.c == optional.none() && !optional.ofNonZeroValue('').hasValue()
[1][?3].optFlatMap(x, optional.of(x)).orValue(2) == 2 && {?'a': optional.none()}.size() == 0
cel.bind(d, OWN, cel.bind(unused, d.nothing, d.healthy && d.index == 3))
MEMORY == quantity('81920Mi') && MEMORY.isGreaterThan(quantity('80G'))
MEMORY.sub(quantity('79Gi')).add(1).asInteger() == 1073741825 && sign(quantity('-1')) == -1
MEMORY.isInteger() && !quantity('1000m').isInteger() && !quantity('1.5Gi').isInteger()
quantity('1.5k').asInteger() == 1500 && quantity('500m').asApproximateFloat() == 0.5 && !isQuantity('1x')
VERSION.major() == 570 && VERSION.isLessThan(semver('570.86.15')) && VERSION == semver('570.86.15-rc.2')
VERSION.compareTo(semver('570.86.15-rc.10')) == -1 && VERSION.isGreaterThan(semver('570.86.15-rc'))
semver('v01.2', true) == semver('1.2.0') && !isSemver('1.2') && isSemver('1', true)
cidr('10.0.0.0/8').containsIP(OWN.address) && ip('::1').isLoopback() && ip('10.0.0.1').family() == 4
cidr('10.1.0.0/8').masked() == cidr('10.0.0.0/8') && !cidr('10.0.0.0/16').containsCIDR('10.0.0.0/8')
ip.isCanonical('::1') && !isIP('1.2.3') && isCIDR('::/0') && ip('10.0.0.1').isGlobalUnicast()
"""
_FALSE = """
MODEL.lowerAscii().contains('a100')
INDEX == '3'
'570.86.15' == VERSION
OWN.nothing == 1 && false
[0, 1].all(x, 1 / x == 2)
MEMORY.isLessThan(quantity('80Gi'))
"""
_FAILING = """
OWN.nothing == 1
device.attributes['none'].model == 'x' || false
MODEL > 3
INDEX.startsWith('3')
VERSION == '570.86.15'
1 / (INDEX - 3) == 1
9223372036854775807 + INDEX > 0
[1][INDEX] == 1
MODEL.substring(99) == ''
quantity(MODEL) == MEMORY
semver(MODEL).major() == 1
OWN.?nothing.value() == 1
MODEL
"""
# The API server of 1.34 admits none of these, for a later function or for its estimate of cost.
_TRUE_LATER = """
type(INDEX) == int && type(MODEL) == string && type([1]) == list && dyn(1) == 1
['a', 'b'].join('-') == 'a-b' && ['a', 'b'].max() == 'b' && MEMORY != quantity('1')
[3, 1, 1].sort().distinct().reverse() == [3, 1] && [[1], [2, 3]].flatten().slice(1, 2) == [2]
lists.range(3).sortBy(x, -x) == [2, 1, 0] && [1, 2].last() == optional.of(2)
"""


def _spelled(lines):
    for short, whole in _SHORT.items():
        lines = lines.replace(short, whole)
    return lines.strip().splitlines()


ANSWERS = {
    **dict.fromkeys(_spelled(_TRUE), True),
    **dict.fromkeys(_spelled(_FALSE), False),
    **dict.fromkeys(_spelled(_FAILING), None),
}
LATER = dict.fromkeys(_spelled(_TRUE_LATER), True)
_TWENTY = str(list(range(20))).replace(" ", "")
NESTED = "".join(f"{_TWENTY}.all({name}, " for name in "abcd") + "true))))"
