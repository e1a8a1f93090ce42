"""What must hold of `convkern.cudnn`, alone and under SigPy, on NumPy and CuPy arrays alike."""

import numpy as np

from convkern import cudnn
from tests import reference
from tests.cases import normal
from tests.complex_cases import complex_normal

CHOICES = {"auto_tune": True, "tensor_core": "auto"}


def assert_close(result, expected, tolerance=1e-5):
    result = result.get() if hasattr(result, "get") else result
    assert result.shape == expected.shape
    assert np.linalg.norm(result - expected) <= tolerance * np.linalg.norm(expected)


def check_the_three_calls(library, rank, d_layout=0, w_layout=0):
    """The stride leaves a remainder along each axis, which only the shape of `y` tells."""
    x, w, b, c = normal(0, x=(2, 4, *[9] * rank), w=(6, 2, *[2] * rank), b=(6,), c=(4,)).values()
    settings = (1,) * rank, (3,) * rank, (2,) * rank, 2
    meaning = dict(zip(("padding", "stride", "dilation", "groups"), settings, strict=True))
    y = reference.conv2d(x, w, b, **meaning).astype(x.dtype)
    dx = reference.conv2d_grad_input(x.shape, w, y, **meaning)
    dw = reference.conv2d_grad_weight(x, w.shape, y, **meaning)

    def laid_out(array, layout=d_layout):
        return np.moveaxis(array, 1, -1).copy() if layout else array

    def check(function, inputs, expected, **more):
        out = library.asarray(np.full(expected.shape, np.nan, x.dtype))
        arrays = (each if each is None else library.asarray(each) for each in inputs)
        keywords = CHOICES | more | {"d_layout": d_layout, "w_layout": w_layout}
        assert function(*arrays, out, *settings, **keywords) is None
        assert_close(out, expected)

    filters, gy = laid_out(w, w_layout), laid_out(y)
    check(cudnn.convolution_forward, (laid_out(x), filters, b), gy)
    for bias, expected in ((None, dx), (c, dx + c.reshape(4, *[1] * rank))):
        inputs = filters, gy, bias
        check(cudnn.convolution_backward_data, inputs, laid_out(expected), deterministic=False)
    expected = laid_out(dw, w_layout)
    check(cudnn.convolution_backward_filter, (laid_out(x), gy), expected, deterministic=True)


def check_sigpy(sigpy, on_the_gpu, rank):
    """`on_the_gpu(function, *arguments, **keywords)` makes a call that takes SigPy's GPU path."""
    is_multi_channel = rank > 1
    channels = ((2,), (3, 2)) if is_multi_channel else ((), ())
    shapes = dict(data=(2, *channels[0], *[9] * rank), filt=(*channels[1], *[3] * rank))
    make = normal if rank == 3 else complex_normal
    data, filt = make(rank, **shapes).values()
    settings = dict(mode="valid" if rank == 2 else "full", multi_channel=is_multi_channel)
    settings["strides"] = (2,) * rank if rank < 3 else None
    output = sigpy.convolve(data, filt, **settings)
    for function, *arguments in (
        (sigpy.convolve, data, filt),
        (sigpy.convolve_data_adjoint, output, filt, data.shape),
        (sigpy.convolve_filter_adjoint, output, data, filt.shape),
    ):
        assert_close(on_the_gpu(function, *arguments, **settings), function(*arguments, **settings))


def check_jsense(sigpy, reconstruct):
    """`reconstruct(y, **settings)` runs `JsenseRecon` on the GPU path, and gives its coil maps."""
    image = sigpy.shepp_logan((32, 32), np.complex64)
    maps = sigpy.mri.birdcage_maps((4, 32, 32), dtype=np.complex64)
    y = sigpy.fft(maps * image, axes=(-2, -1))
    settings = dict(mps_ker_width=8, ksp_calib_width=16, lamda=1e-3, show_pbar=False)
    settings |= dict(max_iter=4, max_inner_iter=5)
    result = reconstruct(y, **settings)
    assert_close(result, sigpy.mri.app.JsenseRecon(y, **settings).run(), 1e-2)
    agreement = abs((result.conj() * maps).sum(0))  # Both have a norm of 1 at each pixel.
    assert agreement[abs(image) > 0.1].mean() > 0.98
