"""foundation: a frozen pretrained backbone, by default DINOv2 (Oquab et al. 2023), and a head."""

import copy
from functools import cache
from typing import Any, ClassVar

import torch
from pydantic import field_validator
from torch import Tensor, nn

from ..base.errors import UserError
from .backbones import BackboneSettings, build_backbone, build_pretrained_backbone, get_timm_config
from .classifier import IMAGENET
from .frozen_backbone import Encoding, FrozenBackbone, FrozenBackboneClassifier
from .hub import SCRATCH_HINT

DEFAULT_NETWORK = "timm/vit_small_patch14_dinov2.lvd142m@4610ca143709d58a633b6397a74412c2c3842454"
REMOVAL_HINT = "To run without it, remove the model from `models`, `crossval` and any `teacher`."
HIDDEN_CHANNELS = 256
TRAINING_TOKEN_COUNT = 64
DROPOUT = 0.2


class Settings(BackboneSettings):
    recipe: ClassVar[dict[str, object]] = {
        "learning_rate": 0.001,
        "weight_decay": 0.05,
        "schedule": "linear",
        "warmup": 0.05,
        "label_smoothing": 0.1,
    }

    network: str = DEFAULT_NETWORK

    @field_validator("network")
    @classmethod
    def _require_timm(cls, network: str) -> str:
        if not network.startswith("timm/"):
            raise ValueError("must be a timm network")
        return network

    def fetch_weights(self) -> None:
        if "@" in self.network:  # A commit needs no entry in the lock file, so reuse the backbone.
            _load_backbone(self.model_dump_json())
        else:
            super().fetch_weights()


class TokenHead(nn.Module):
    """Pools a dense layer over the tokens, which finds local lesions, and adds the embedding."""

    def __init__(self, channels: int, embedding_size: int) -> None:
        super().__init__()
        self.feature_count = 2 * HIDDEN_CHANNELS + embedding_size
        self.dense = nn.Sequential(
            nn.LayerNorm(channels, elementwise_affine=False),
            nn.Linear(channels, HIDDEN_CHANNELS),
            nn.GELU(),
        )
        self.norm = nn.BatchNorm1d(self.feature_count)

    def forward(self, encoding: Encoding) -> Tensor:
        tokens, embedding = encoding
        if self.training:  # A random sample of the tokens takes the place of augmentation.
            order = torch.rand(tokens.shape[:2], device=tokens.device).argsort(1)
            rows = torch.arange(len(tokens), device=tokens.device)[:, None]
            tokens = tokens[rows, order[:, :TRAINING_TOKEN_COUNT]]
        hidden = self.dense(tokens.float()).float()
        features: Tensor = self.norm(
            torch.cat([hidden.mean(1), hidden.amax(1), embedding.float()], 1)
        )
        return features


class Network(FrozenBackboneClassifier):
    def __init__(self, settings: Settings, num_classes: int) -> None:
        backbone = copy.deepcopy(_load_backbone(settings.model_dump_json()))
        head = TokenHead(backbone.channels, backbone.embedding_size)
        output_layer = nn.Linear(head.feature_count, num_classes)
        nn.init.zeros_(output_layer.weight)
        timm_config = get_timm_config(settings.network)
        super().__init__(
            settings.size,
            (timm_config.mean, timm_config.std) if timm_config else IMAGENET,
            stem=backbone,
            stages=[],
            head=head,
            classify=nn.Sequential(nn.Dropout(DROPOUT), output_layer),
        )
        self.network_name = settings.network

    def load_state_dict(self, state_dict: Any, *args: Any, **kwargs: Any) -> Any:
        if not state_dict["stem.checksum"].cpu().equal(self.stem.checksum.cpu()):
            raise UserError(
                f"The head was trained on other weights of {self.network_name}. Restore "
                "pretrained.lock, or add @COMMIT to `network` to retrain on the new ones."
            )
        return super().load_state_dict(state_dict, *args, **kwargs)


@cache
def _load_backbone(settings_json: str) -> FrozenBackbone:
    settings = Settings.model_validate_json(settings_json)
    # Loading must not advance the RNG, since only the first call of a process does it.
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        try:
            if settings.pretrained:
                network, _ = build_pretrained_backbone(settings, num_classes=0)
            else:
                network = build_backbone(settings, num_classes=0, load_weights=False)
            return FrozenBackbone(network, settings.size)
        except UserError as error:  # A random backbone is no substitute.
            raise UserError(str(error).replace(SCRATCH_HINT, REMOVAL_HINT)) from None
        except RuntimeError, AssertionError, ValueError, AttributeError:
            raise UserError(
                f"size must be an input size at which {settings.network} has a feature map of at "
                f"least 2 × 2, got {settings.size}."
            ) from None
