"""Equivalents of torch layers that train faster on a CPU. Elsewhere they call torch's."""

import math
from typing import Any

import torch
from torch import Tensor, nn

CACHE_LINE_FLOATS = 16
SIMD_WIDTH_FLOATS = 8


class ELU(nn.ELU):
    """Trains in place on a CPU. `nn.ELU` takes twice as long, or 4 times after a shuffle."""

    def forward(self, x: Tensor) -> Tensor:
        if self.alpha == 1 and _is_training_on_cpu(self, x):
            return _ELUFunction.apply(x)  # type: ignore[no-any-return]
        return super().forward(x)


class _ELUFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        negative_branch = x.clamp(max=0).mul_(math.log2(math.e)).exp2_().sub_(1)
        ctx.mark_dirty(torch.maximum(x, negative_branch, out=x))
        ctx.save_for_backward(x)
        return x

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> Tensor:
        grad_output = grad_output.contiguous(memory_format=torch.channels_last)
        grad_input: Tensor = torch.ops.aten.elu_backward(
            grad_output, 1, 1, 1, True, *ctx.saved_tensors
        )
        return grad_input


class BatchNorm(nn.BatchNorm2d):
    """`nn.BatchNorm2d` takes 3 times as long unless the SIMD width divides the channel count.

    ShuffleNetV2, for example, has layers of 58 channels.
    """

    def forward(self, x: Tensor) -> Tensor:
        if self.num_features % SIMD_WIDTH_FLOATS and _is_training_on_cpu(self, x):
            return _BatchNormFunction.apply(x, self.weight, self.bias, self)  # type: ignore[no-any-return]
        return super().forward(x)


class _BatchNormFunction(torch.autograd.Function):
    """Packs several spatial positions into each row, then merges their per-channel statistics."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, layer: Any) -> Tensor:
        rows, channels = _pack_rows(x), len(weight)
        positions_per_row, position_count = rows.shape[1] // channels, rows.numel() // channels
        column_means, column_variances = torch.batch_norm_update_stats(rows, None, None, 0)
        variance_of_means, mean = torch.var_mean(column_means.view(-1, channels), 0, correction=0)
        variance = column_variances.view(-1, channels).mean(0) + variance_of_means
        unbiased_variance = variance * (position_count / (position_count - 1))
        layer.running_mean.lerp_(mean, layer.momentum)
        layer.running_var.lerp_(unbiased_variance, layer.momentum)
        layer.num_batches_tracked += 1
        inverse_std = (variance + layer.eps).rsqrt()
        scale = weight * inverse_std
        ctx.save_for_backward(rows, torch.stack([scale, mean, inverse_std]))
        output = torch.empty_like(x, memory_format=torch.channels_last)
        offsets, scales = torch.stack([bias - mean * scale, scale]).repeat(1, positions_per_row)
        torch.addcmul(offsets, rows, scales, out=_pack_rows(output))
        return output

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        rows, statistics = ctx.saved_tensors
        scale, mean, inverse_std = statistics
        channels = len(scale)
        positions_per_row, position_count = rows.shape[1] // channels, rows.numel() // channels
        grad_rows = _pack_rows(grad_output)
        scales, means, inverse_stds = statistics.repeat(1, positions_per_row)
        _, *column_grads = torch.ops.aten.native_batch_norm_backward(
            grad_rows, rows, scales, None, None, means, inverse_stds, True, 0, [False, True, True]
        )
        grad_weight, grad_bias = torch.stack(column_grads).view(2, -1, channels).sum(1)
        slope = scale * inverse_std * grad_weight / -position_count
        offset = scale * grad_bias / -position_count - slope * mean
        offsets, slopes = torch.stack([offset, slope]).repeat(1, positions_per_row)
        grad_input = torch.empty_like(grad_output, memory_format=torch.channels_last)
        torch.addcmul(offsets, grad_rows, scales, out=_pack_rows(grad_input)).addcmul_(rows, slopes)
        return grad_input, grad_weight, grad_bias, None


def _pack_rows(x: Tensor) -> Tensor:
    """Reshape `x` to a matrix whose rows are a multiple of a cache line, where its size allows.

    The result is a view if `x` is channels-last.
    """
    channels = x.shape[1]
    aligned_positions = CACHE_LINE_FLOATS // math.gcd(channels, CACHE_LINE_FLOATS)
    positions_per_row = math.gcd(x.numel() // channels, aligned_positions)
    return x.permute(0, 2, 3, 1).contiguous().view(-1, positions_per_row * channels)


def _is_training_on_cpu(layer: nn.Module, x: Tensor) -> bool:
    return layer.training and x.is_cpu and x.requires_grad
