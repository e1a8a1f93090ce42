"""Layer files as people save them, the suites, and the calls that layers make."""

import re
from dataclasses import replace

import numpy as np
import pytest
import torch

from convkern.layers import (
    DIRECTIONS,
    ConvLayer,
    GemmLayer,
    named_layer,
    read_layers,
    suite,
    suite_names,
)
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
MIXED = """\
name,n,c,d,h,w,k,t,r,s,stride,stride_d,pad,pad_h,dilation_w,groups,transposed
clip,2,2,3,5,7,4,3,2,1,2,1,1,2,,,no
row,1,2,,1,9,4,,1,3,,1,1,0,,,
up,2,4,,,6,6,,,4,2,,1,0,2,2,yes
"""
CLIP = ConvLayer(
    name="clip", n=2, c=2, d=3, h=5, w=7, k=4, t=3, r=2, s=1, stride=(1, 2, 2), pad=(1, 2, 1)
)
ROW = ConvLayer(name="row", c=2, h=1, w=9, k=4, r=1, s=3, pad=(0, 1))
UP = ConvLayer(
    name="up", n=2, c=4, w=6, k=6, s=4, stride=2, pad=1, dilation=2, groups=2, transposed=True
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


def test_a_file_may_mix_ranks_and_per_axis_settings(read):
    assert read(MIXED) == [CLIP, ROW, UP]
    assert [layer.shapes[1:] for layer in (CLIP, ROW, UP)] == [
        ((4, 2, 3, 2, 1), (2, 4, 3, 4, 5)),
        ((4, 2, 1, 3), (1, 4, 1, 9)),
        ((4, 3, 4), (2, 6, 15)),
    ]


def test_the_files_of_scale_sim_and_deepbench_load_as_they_are(read):
    header = "Layer name, IFMAP Height, IFMAP Width, Filter Height, Filter Width, Channels, "
    assert read(header + "Num Filter, Strides,\nentry, 96, 80, 5, 4, 3, 24, 2,\n") == [
        ConvLayer(name="entry", n=1, c=3, h=96, w=80, k=24, r=5, s=4, stride=2)
    ]
    (layer,) = read("w,h,c,n,k,s,r,pad_w,pad_h,stride_w,stride_h\n17,17,96,8,128,7,1,3,0,1,1\n")
    assert layer.shapes == ((8, 96, 17, 17), (128, 96, 1, 7), (8, 128, 17, 17))


@pytest.mark.parametrize("cell", ["1.28E+02", "1,28E+02", "1.28e2", "1.280000000000000000e+02"])
def test_scientific_notation_is_read(read, cell):
    assert read(f"m;n;k\n{cell};1;1\n")[0].m == 128


def test_the_header_tells_products_from_convolutions(read):
    assert read("K,N,M,Trans A,trans_b\n1,2,3,TRUE,0\n4,5,6,,1\n") == [
        GemmLayer(name="layer1", m=3, n=2, k=1, trans_a=True),
        GemmLayer(name="layer2", m=6, n=5, k=4, trans_b=True),
    ]


@pytest.mark.parametrize(
    "cell",
    ["", "x", "0", "-1", "2.5", "1.000", "1e3", "1.285E+02", "1_0", "2147483648", "9" * 5000],
)
def test_a_bad_cell_is_refused_with_its_place(read, cell):
    with pytest.raises(ValueError, match=r"layers\.csv: line 6, column 3: n must be .{,80}$"):
        read(f'Title\n\nname,m,n,k\n"two\nlines",1,1,1\nbad,1,{cell},1\n')


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no header"),
        ("1,2,3\n", "no header"),
        ("first,1,2,3\n", "no header"),
        ("Layers\nwidth;height;depth\n1;2;3\n", "line 2, column 1: unknown column 'width'"),
        ("width,height,depth\nlayer,2,3\n", "line 1, column 1: unknown column 'width'"),
        ("c,w,k,s,W\n1,1,1,1,1\n", "column 5: a second column 'w'"),
        ("c,w,k,s,Channels\n1,1,1,1,1\n", "column 5: a second column 'c'"),
        ("c,d,h,w,k,r,s\n1,1,1,1,1,1,1\n", "line 1: the header lacks t"),
        ("n,c,w,k,s\n,1,1,1,1\n", "line 2, column 1: n must be a whole number"),
        ("c,w,k,s\n1.02E+03,1,1,1\n", "c must be given to its last digit"),
        ("c,h,w,k,r,s\n1,5,5,1,,3\n", "line 2: h and r go together"),
        ("c,d,w,k,t,s\n1,5,5,1,3,3\n", "line 2: a layer with d and t is 3-D, and needs h and r"),
        ("c,w,k,s,stride_h\n1,5,1,3,2\n", "stride_h is 2, but the layer has no h and r"),
        ("c,w,k,s,pad,transposed\n1,2,1,3,2,1\n", "pad=2 cuts off the whole result"),
        ("c,h,w,k,r,s,pad\n1,1,9,1,1,3,1\n", "give pad_w in place of pad, or write a 1-D layer"),
        ("c,h,w,k,r,s,pad\n1,9,1,1,3,1,1\n", "give pad_h in place of pad, or write a 1-D layer"),
        ("c,d,h,w,k,t,r,s,pad\n1,1,9,9,1,1,3,3,1\n", "pad_h and pad_w in place of pad, or write"),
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
    assert (
        " ".join(suite_names()) == "classic resnet50 diffusion awkward volume audio square skewed"
    )
    names = [layer.name for name in suite_names() for layer in suite(name)]
    assert len(set(names)) == len(names)
    assert suite("resnet50")[0] == named_layer("stem")
    assert named_layer("stem").flops == 2 * 128 * 112 * 112 * 64 * 3 * 7 * 7
    assert named_layer("r3d_stem").shapes[2] == (8, 64, 16, 56, 56)
    assert named_layer("hifigan_up").shapes == ((16, 256, 256), (256, 128, 16), (16, 128, 2048))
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


@pytest.mark.parametrize("layout", ["NCHW", "channels-last"])
@pytest.mark.parametrize("layer", [CLIP, ROW, UP, replace(CLIP, transposed=True)])
def test_a_layer_and_its_gradients_are_pytorchs(layer, layout):
    kind = f"Conv{'Transpose' * layer.transposed}{layer.rank}d"
    settings = dict(stride=layer.stride, padding=layer.pad, dilation=layer.dilation)
    module = getattr(torch.nn, kind)(layer.c, layer.k, layer.taps, groups=layer.groups, **settings)
    x, w, dy = (torch.tensor(noise(each, "d"), requires_grad=True) for each in layer.shapes)
    assert w.shape == module.weight.shape
    y = torch.func.functional_call(module, {"weight": w, "bias": None}, x)
    channels = 1 if layout == "NCHW" else -1
    arrays = {a.shape: a for a in (t.detach().movedim(1, channels).numpy() for t in (x, w, dy))}
    for direction, expected in zip(
        DIRECTIONS, (y, *torch.autograd.grad(y, (x, w), dy)), strict=True
    ):
        settings = dict(dtype="float64", layout=layout, direction=direction)
        call = layer.call(lambda shape, _: arrays[shape], **settings)
        np.testing.assert_allclose(call.run(), expected.detach().movedim(1, channels), atol=1e-12)
        assert call.prepared().describe().problem.flops == layer.flops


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
