import numpy as np
import pytest
import torch
from torch import nn

from benchmarks import plain_networks
from pipeline.base.errors import UserError
from pipeline.io.images import resize_image
from pipeline.models import shufflenetv2, sprout
from pipeline.models.classifier import resize_batch
from pipeline.models.complexity import count_operations, count_parameters
from pipeline.models.registry import load_model
from pipeline.runtime.forward import move_to_device
from tests.support.factories import make_tiny_plan

V2PLANTNET = {"family": "v2plantnet"}
ES_SHUFFLENETV2 = {"family": "shufflenetv2", "activation": "elu", "attention": "sgse"}


def make_image_batch(batch_size, size):
    generator = torch.Generator().manual_seed(0)
    shape = (batch_size, size, size, 3)
    return torch.randint(0, 256, shape, dtype=torch.uint8, generator=generator)


def count_million_macs(model):
    return round(count_operations(model).macs / 1e6)


@pytest.mark.parametrize(
    ("entry", "num_classes", "expected"),
    [
        (V2PLANTNET, 38, 389_286),
        (V2PLANTNET, 15, 383_375),
        (ES_SHUFFLENETV2, 6, 1_272_060),
        ({"family": "shufflenetv2"}, 6, 1_271_742),
    ],
    ids=["v2plantnet-38", "v2plantnet-15", "es-shufflenetv2", "shufflenetv2"],
)
def test_parameter_count_matches_paper(entry, num_classes, expected):
    assert count_parameters(make_tiny_plan(**entry).network.build(num_classes)) == expected


def test_pruned_es_shufflenetv2_has_documented_parameter_and_mac_counts():
    unpruned, pruned = (
        make_tiny_plan(**ES_SHUFFLENETV2, size=256, blocks=blocks).network.build(6)
        for blocks in ([3, 7, 3], [1, 2, 1])
    )
    assert count_parameters(pruned) == 884_388
    assert (count_million_macs(unpruned), count_million_macs(pruned)) == (188, 123)


def test_v2plantnet_has_documented_weight_and_mac_counts():
    model = make_tiny_plan(**V2PLANTNET, size=224).network.build(38)
    assert sum(parameter.numel() for parameter in model.parameters()) == 382_246
    assert count_million_macs(model) == 170


def test_load_model_rejects_corrupt_file(tmp_path):
    path = tmp_path / "weights.safetensors"
    path.write_bytes(b"not weights at all")
    with pytest.raises(UserError, match=r"weights\.safetensors is corrupt"):
        load_model(path)


@pytest.mark.parametrize(
    ("entry", "build_reference"),
    [
        (V2PLANTNET, plain_networks.build_v2plantnet),
        (ES_SHUFFLENETV2, plain_networks.build_es_shufflenetv2),
    ],
    ids=["v2plantnet", "es-shufflenetv2"],
)
def test_optimized_network_matches_reference_outputs_and_gradients(entry, build_reference):
    torch.manual_seed(0)
    reference = build_reference(5).double()
    model = make_tiny_plan(**entry, size=64).network.build(5)
    model = move_to_device(model, torch.device("cpu")).double()
    weights = zip(model.state_dict(), reference.state_dict().values(), strict=True)
    model.load_state_dict(dict(weights))
    images = make_image_batch(4, 64)
    normalized = (images * model.gain + model.offset).permute(0, 3, 1, 2).contiguous()

    def run_forward_and_backward(network, inputs):
        torch.manual_seed(1)  # Both networks must draw the same dropout mask.
        logits = network(inputs)
        nn.functional.cross_entropy(logits, torch.arange(4)).backward()
        return logits

    torch.testing.assert_close(
        run_forward_and_backward(model, images), run_forward_and_backward(reference, normalized)
    )
    for parameter, expected in zip(model.parameters(), reference.parameters(), strict=True):
        gradient = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
        torch.testing.assert_close(gradient, expected.grad)
    torch.testing.assert_close(model.eval()(images), reference.eval()(normalized))


def test_sgse_attention_does_not_vanish_on_large_feature_map():
    torch.manual_seed(0)
    attention, x = shufflenetv2.SGSE(24), torch.rand(1, 24, 128, 128)
    assert (attention(x) - x).mean() > 0.25 * x.mean()


@pytest.mark.parametrize(
    ("name", "parameter_count"), [("se", 318), ("cbam", 2 * 24 * 6 + 2 * 7 * 7)]
)
def test_se_and_cbam_scale_input_by_gates_between_zero_and_one(name, parameter_count):
    torch.manual_seed(0)
    attention, x = shufflenetv2.ATTENTIONS[name](24), torch.rand(2, 24, 9, 9) + 1
    assert count_parameters(attention) == parameter_count
    gates = attention(x) / x
    assert 0 < gates.min() < gates.max() < 1
    varies_spatially = gates.std((2, 3)).max() > 1e-4
    assert varies_spatially == (name == "cbam")


@pytest.mark.parametrize("size", [32, 47, 56])
def test_resize_batch_matches_resize_image(size):
    images = make_image_batch(3, 64)
    expected = np.stack([resize_image(image, size) for image in images.numpy()])
    assert np.abs(resize_batch(images, size).int().numpy() - expected).max() <= 1


@pytest.mark.parametrize(
    ("regularizer", "expected_sum"),
    [("weight_l2", 256 * 256 * 0.25), ("bias_l1", 256 * 2.0), ("activity_l1", 256 * 3.0)],
)
def test_v2plantnet_penalty_includes_regularizer(regularizer, expected_sum):
    coefficients = {"weight_l2": 0, "bias_l1": 0, "activity_l1": 0, regularizer: 0.1}
    model = make_tiny_plan(**V2PLANTNET, **coefficients).network.build(2)
    nn.init.constant_(model.head[1].weight, -0.5)
    nn.init.constant_(model.head[1].bias, -2)
    penalty = model.compute_penalty(torch.full((5, 256), 3.0))
    assert penalty.item() == pytest.approx(0.1 * expected_sum)


def test_sprout_is_small_and_freezes_only_pretrained_layers():
    from_scratch = make_tiny_plan().network.build(34)
    assert all(parameter.requires_grad for parameter in from_scratch.parameters())
    pretrained = make_tiny_plan(pretrained=True).network.build(34)
    assert count_parameters(pretrained) <= 190_000
    for name, parameter in pretrained.named_parameters():
        frozen = name.startswith(("stem.", "stages.0.0.")) or name.endswith("filter.conv.weight")
        assert parameter.requires_grad != frozen, name


@pytest.mark.slow
def test_pretrained_sprout_matches_timm_features():
    import timm

    plan = make_tiny_plan(pretrained=True, size=96, blocks=[2, 1, 2])
    try:
        plan.network.get_settings().fetch_weights()
    except UserError as error:
        pytest.skip(str(error))
    model = plan.network.build(2).eval()
    model.initialize_weights()
    model.head = nn.Identity()
    timm_name = sprout.PRETRAINED_REPOSITORY.removeprefix("timm/")
    reference = timm.create_model(timm_name, pretrained=True).eval()
    quantiles = torch.special.ndtri(torch.linspace(0.01, 0.99, 50)).view(-1, 1)
    for block in [block for stage in reference.blocks[2:5] for block in stage][1:]:
        # sprout replaces these gates with their value for a typical input.
        activations = block.bn2.act(block.bn2.bias + block.bn2.weight * quantiles)
        gate_input = activations.mean(0).view(1, -1, 1, 1)
        block.se.conv_reduce.register_forward_pre_hook(lambda *_, value=gate_input: value)
    mean, std = (torch.tensor(reference.pretrained_cfg[key]) for key in ("mean", "std"))
    images = make_image_batch(2, 96)
    normalized = ((images / 255 - mean) / std).permute(0, 3, 1, 2)
    expected = reference.blocks[:5](reference.bn1(reference.conv_stem(normalized)))
    torch.testing.assert_close(model.features(images), expected, atol=1e-2, rtol=1e-3)
