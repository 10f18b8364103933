"""Real networks with random weights, by name."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn


@dataclass(frozen=True)
class Network:
    library: str
    name: str
    sample: Sequence[int] = (3, 224, 224)
    batch: int = 128

    def build(self) -> nn.Module:
        model: nn.Module
        if self.library == "timm":
            import timm

            model = timm.create_model(self.name)
        elif self.library == "torchvision":
            from torchvision.models import get_model

            is_dense = self.name.startswith(("deeplab", "fcn", "lraspp"))
            options = {"weights_backbone": None} if is_dense else {}
            if self.name in ("googlenet", "inception_v3"):
                options = {"aux_logits": False, "init_weights": False}  # type: ignore[dict-item]
            model = get_model(self.name, **options)
        else:
            import transformers

            cls = getattr(transformers, self.name)
            model = cls(cls.config_class())
            model = model.encoder if self.name == "WhisperModel" else model
        return model


def first_tensor(results: Any) -> Tensor:
    while not isinstance(results, Tensor):
        results = next(iter(results.values() if isinstance(results, dict) else results))
    return results


SCENE, CLIP, SPEECH = (3, 512, 512), (3, 16, 112, 112), (80_000,)

HEADLINE = {
    "resnet50": Network("torchvision", "resnet50"),
    "mobilenet_v2": Network("torchvision", "mobilenet_v2"),
    "efficientnet_b0": Network("timm", "efficientnet_b0"),
    "convnext_tiny": Network("timm", "convnext_tiny"),
    "deeplabv3_mobilenet": Network("torchvision", "deeplabv3_mobilenet_v3_large", SCENE, 16),
}

_OTHERS = [
    *(
        Network("torchvision", name)
        for name in [
            "alexnet",
            "vgg16",
            "densenet121",
            "googlenet",
            "squeezenet1_1",
            "shufflenet_v2_x1_0",
            "mnasnet1_0",
            "resnext50_32x4d",
            "regnet_y_800mf",
            "efficientnet_v2_s",
            "swin_t",
            "vit_b_16",
        ]
    ),
    *(
        Network("timm", name)
        for name in [
            "hrnet_w18_small",
            "res2net50_26w_4s",
            "cspdarknet53",
            "mixnet_s",
            "ghostnet_100",
            "repvgg_a0",
            "poolformer_s12",
            "inception_next_tiny",
            "fastvit_t8",
            "mobilevit_xs",
            "resnest14d",
        ]
    ),
    Network("torchvision", "inception_v3", (3, 299, 299)),
    Network("torchvision", "fcn_resnet50", SCENE, 8),
    Network("torchvision", "lraspp_mobilenet_v3_large", SCENE, 16),
    Network("torchvision", "r3d_18", CLIP, 16),
    Network("torchvision", "r2plus1d_18", CLIP, 16),
    Network("torchvision", "s3d", (3, 16, 224, 224), 8),
    Network("transformers", "SegformerForSemanticSegmentation", SCENE, 16),
    Network("transformers", "UperNetForSemanticSegmentation", SCENE, 8),
    Network("transformers", "VideoMAEModel", (16, 3, 224, 224), 8),
    Network("transformers", "WhisperModel", (80, 3000), 16),
    Network("transformers", "Wav2Vec2Model", SPEECH, 16),
    Network("transformers", "Wav2Vec2ConformerModel", SPEECH, 16),
    Network("transformers", "SpeechT5HifiGan", (200, 80), 16),
    Network("transformers", "DacModel", (1, 16_000), 8),
]

NETWORKS = HEADLINE | {network.name: network for network in _OTHERS}
