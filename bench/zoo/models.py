"""The models that the zoo's layers come from."""

from collections.abc import Iterator
from functools import partial

import timm  # type: ignore[import-not-found, unused-ignore]
import torchvision

from bench.tracing import convolutions
from convkern.layers import ConvLayer

CLASSIFIERS = """
    alexnet convnext_base densenet121 efficientnet_b0 efficientnet_b3 efficientnet_v2_s googlenet
    maxvit_t mnasnet1_0 mobilenet_v2 mobilenet_v3_large mobilenet_v3_small regnet_x_1_6gf
    regnet_y_400mf regnet_y_8gf resnet18 resnet101 resnext50_32x4d resnext101_64x4d
    shufflenet_v2_x1_0 squeezenet1_0 swin_t vgg16 vit_b_32 vit_l_16 wide_resnet50_2
"""
SEGMENTERS = "deeplabv3_resnet50 fcn_resnet50 lraspp_mobilenet_v3_large"
TIMM = """
    cait_xxs24_224 coatnet_0_rw_224 convformer_s18 convmixer_768_32 convnext_atto convnextv2_nano
    cspdarknet53 cspresnext50 darknet53 davit_tiny deit_small_patch16_224 dla60 dpn68
    ecaresnet50d edgenext_small efficientformerv2_s1 efficientnet_lite0 efficientvit_b1
    ese_vovnet39b fastvit_t8 fbnetv3_b focalnet_tiny_lrf gernet_m ghostnet_100 hgnetv2_b2
    hrnet_w18 inception_resnet_v2 inception_v3 lcnet_100 levit_128 mixer_s32_224 mixnet_m
    mobilenetv1_100 mobilenetv4_conv_medium mobileone_s1 mobilevit_s nfnet_l0 pit_s_224
    poolformer_s12 pvt_v2_b1 regnetz_c16 repvgg_a2 repvit_m1_1 res2net50_26w_4s resnest50d
    resnetv2_50d rexnet_150 selecsls42b seresnet50 seresnext26d_32x4d skresnet18 tresnet_m
    twins_svt_small visformer_small xception41 xcit_tiny_12_p8_224
"""
IMAGE = (3, 224, 224)


def layers_by_model() -> Iterator[tuple[str, list[ConvLayer]]]:
    """Each model's plain convolutions on one image, in the order in which they run."""
    makers = {name: partial(torchvision.models.get_model, name) for name in CLASSIFIERS.split()}
    for name in SEGMENTERS.split():
        makers[name] = partial(torchvision.models.get_model, name, weights_backbone=None)
    makers |= {name: partial(timm.create_model, name) for name in TIMM.split()}
    for name, make in makers.items():
        config = timm.get_pretrained_cfg(name) if name in TIMM.split() else None
        image = config.input_size if config else IMAGE
        yield name, [*filter(_is_plain, convolutions(make, (1, *image)))]


def _is_plain(layer: ConvLayer) -> bool:
    """Whether it is 2-D and not transposed, with the same settings along both axes."""
    alike = all(isinstance(each, int) for each in (layer.stride, layer.pad, layer.dilation))
    return layer.rank == 2 and alike and not layer.transposed


def credit() -> str:
    return (
        f"Sizes from the models of torchvision {torchvision.__version__} (BSD-3-Clause; "
        f"github.com/pytorch/vision) and of Ross Wightman's timm {timm.__version__} "
        "(Apache-2.0; github.com/huggingface/pytorch-image-models)."
    )
