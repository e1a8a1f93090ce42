"""Layer files as people save them, the suites, and the calls that layers make."""

import re
from dataclasses import replace

import numpy as np
import pytest

from convkern.layers import ConvLayer, GemmLayer, named_layer, read_layers, suite, suite_names
from tests import reference

CLEAN = """\
suite,name,n,c,h,w,k,r,s,stride,pad,dilation,groups
net,entrée,2,3,9,8,4,3,2,2,1,1,1
net,grouped,1,4,7,7,6,3,3,1,0,2,2
"""
FIRST = ConvLayer(suite="net", name="entrée", n=2, c=3, h=9, w=8, k=4, r=3, s=2, stride=2, pad=1)
GROUPED = ConvLayer(
    suite="net", name="grouped", n=1, c=4, h=7, w=7, k=6, r=3, s=3, dilation=2, groups=2
)

AS_SAVED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "UTF-8 mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "UTF-16, big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "UTF-32": CLEAN.encode("utf-32"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "title": '"My layers; n, c and 5" filters\n\n' + CLEAN,
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "spaces": CLEAN.replace(",", " ,\u00a0 "),
    "quotes": re.sub(r"[^,\n]+", r' "\g<0>"', CLEAN),
    "capitals": CLEAN.replace("n,c,h,w", "N,C,H,W").replace("stride", "Stride"),
    "reversed": "\n".join(",".join(line.split(",")[::-1]) for line in CLEAN.splitlines()),
    "trailing delimiters": CLEAN.replace("\n", ",,\n"),
    "notes": CLEAN.replace("\n", ",Notes\n"),
    "numbered rows": "," + CLEAN.replace("\nnet", "\n7,net"),
    "decimals": re.sub(r"\d", r"\g<0>,0", CLEAN.replace(",", ";")),
}


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "layers.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_layers(path)

    return read


def noise(shape, dtype):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


@pytest.mark.parametrize("form", AS_SAVED)
def test_files_as_people_save_them_read_like_a_clean_one(read, form):
    assert read(AS_SAVED[form]) == [FIRST, GROUPED]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("name", "code_page"),
    [("свёртка", "cp1251"), ("entrée", "cp1252"), ("entrée", "mac-roman"), ("畳み込み", "cp932")],
)
def test_a_name_is_read_right_or_refused(read, name, code_page, end):
    text = CLEAN.replace("entrée", name).replace("\n", end)
    assert [read(text.encode(each))[0].name for each in ("utf-8", "utf-16")] == [name, name]
    with pytest.raises(ValueError, match="line 2: the text is not in UTF-8: save it as CSV, in"):
        read(text.encode(code_page))


def test_optional_columns_may_be_absent_or_empty(read):
    (layer,) = read("n,c,h,w,k,r,s,stride\n2,3,9,8,4,3,2,\n")
    assert layer == replace(FIRST, suite="", name="layer1", stride=1, pad=0)


def test_the_header_tells_products_from_convolutions(read):
    assert read("K,N,M,Trans A,trans_b\n1,2,3,TRUE,0\n4,5,6,,1\n") == [
        GemmLayer(name="layer1", m=3, n=2, k=1, trans_a=True),
        GemmLayer(name="layer2", m=6, n=5, k=4, trans_b=True),
    ]


@pytest.mark.parametrize(
    "cell", ["", "x", "0", "-1", "2.5", "1.000", "1e3", "1_0", "2147483648", "9" * 5000]
)
def test_a_bad_cell_is_refused_with_its_place(read, cell):
    with pytest.raises(ValueError, match=r"layers\.csv: line 6, column 3: n must be .{,80}$"):
        read(f'Title\n\nname,m,n,k\n"two\nlines",1,1,1\nbad,1,{cell},1\n')


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no header"),
        ("1,2,3\n", "no header"),
        ("m,n,k\n\n", "no layers under the header on line 1"),
        (b"PK\x03\x04\x00\x00", "not a text file"),
        (CLEAN.encode("utf-16")[:-1], "line 3: the text is not in UTF-16"),
        (b"\xef\xbb\xbf" + CLEAN.encode("cp1252"), "line 2: the text is not in UTF-8"),
        ("n,c,h,w,k\n1,1,1,1,1\n", "line 1: the header lacks r, s"),
        (CLEAN.replace("pad", "padding"), "line 1, column 11: unknown column 'padding'"),
        ("name,m,n,k\na,1,1,1\nTotal,1,1,1\n", "line 3, column 1: name must belong to a layer"),
        ("m,n,k,M\n1,1,1,1\n", "line 1, column 4: a second column 'm'"),
        ("m,n,k,trans_a\n1,1,1\n", "line 2, column 4: the row ends before"),
        ("m,n,k\n4,096,1,1\n", "line 2, column 4: '1' is under no column name"),
        ("m,n,k,trans_a\n1,1,1,2\n", "line 2, column 4: trans_a must be 0 or 1, not '2'"),
        (CLEAN + "a,b,1,4,7,7,6,3,3,1,0,1,4\n", "line 4: groups=4 must divide"),
        (CLEAN + "a,b,1,4,7,7,6,3,3,1,0,4,1\n", "line 4: a 3x3 filter at dilation=4 is larger"),
        pytest.param('m,n,k\n"' + "1,1,1\n" * 30_000, "line 2: field larger", id="open quote"),
        pytest.param("m,n,k\n" + "x,x,x\n" * 100_001, "more than 100,000 rows", id="rows"),
        pytest.param(CLEAN.ljust((16 << 20) + 1), "larger than 16 MiB", id="bytes"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(read, content, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        read(content)


def test_the_longest_file_allowed_is_read(read):
    assert len(read("m,n,k\n" + "1,1,1\n" * 100_000)) == 100_000


def test_suites_and_their_layers_are_found_by_name():
    assert suite_names() == ["classic", "resnet50", "diffusion", "awkward", "square", "skewed"]
    names = [layer.name for name in suite_names() for layer in suite(name)]
    assert len(set(names)) == len(names)
    assert suite("resnet50")[0] == named_layer("stem")
    assert named_layer("stem").flops == 2 * 128 * 112 * 112 * 64 * 3 * 7 * 7
    with pytest.raises(ValueError, match="no suite 'vgg'; the suites are classic"):
        suite("vgg")
    with pytest.raises(ValueError, match="no suite has a layer 'fc'"):
        named_layer("fc")


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("layer", [FIRST, GROUPED])
def test_a_convolution_makes_its_own_call(layer, layout):
    call = layer.call(noise, dtype="float64", layout=layout)
    geometry = layer.stride, layer.pad, layer.dilation, layer.groups
    expected = reference.conv2d(*call.arrays, None, *geometry, layout=layout)
    np.testing.assert_allclose(call.run(), expected, atol=1e-12)
    assert np.moveaxis(expected, layout.index("C"), 1).shape == layer.shapes[2]
    assert layer.flops == 2 * expected.size * call.arrays[1][0].size


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("trans_a", [False, True])
@pytest.mark.parametrize("trans_b", [False, True])
def test_a_product_makes_its_own_call(dtype, trans_a, trans_b):
    layer = GemmLayer(m=2, n=3, k=5, trans_a=trans_a, trans_b=trans_b)
    a = noise((5, 2), dtype).T if trans_a else noise((2, 5), dtype)
    b = noise((3, 5), dtype).T if trans_b else noise((5, 3), dtype)
    np.testing.assert_allclose(layer.call(noise, dtype=dtype).run(), a @ b, atol=1e-5, strict=True)
    assert layer.flops == 60


@pytest.mark.parametrize("last", ["third", '"third'])
def test_a_quote_left_open_hides_no_row(tmp_path, last):
    (path := tmp_path / "open.csv").write_text(
        f'm,n,k,name\n1,2,3,"first\n1,2,3,second\n1,2,3,{last}\n'
    )
    with pytest.raises(ValueError, match="line 2: a quote is left open"):
        read_layers(path)
