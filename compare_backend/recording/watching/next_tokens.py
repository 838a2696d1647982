"""The tokens that a language model was given, and which of them its logits should predict."""

from collections.abc import Mapping

import torch

from compare_backend.recording.watching.dump import plain_values

_NONE = -1


def tokens_in(given: Mapping[str, torch.Tensor]) -> torch.Tensor | None:
    """Of a call's tensors by slot, the text that the model continues."""
    tokens = given.get("decoder_input_ids", given.get(""))
    is_text = tokens is not None and tokens.dtype in (torch.int64, torch.int32) and tokens.dim() in (1, 2)
    return plain_values(tokens) if tokens is not None and is_text and tokens.numel() else None


def real_positions(logits: torch.Tensor, given: Mapping[str, torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
    """The rows of logits that are no padding, and for each the token that follows it, or -1."""
    shape, mask = logits.shape[:-1], given.get("attention_mask")
    mask = plain_values(mask) if mask is not None and mask.shape == shape else None
    real = mask.to(logits.device) != 0 if mask is not None and mask.any() else logits.new_ones(shape, dtype=torch.bool)
    targets, tokens = torch.full(shape, _NONE, device=logits.device), tokens_in(given)
    if tokens is not None and tokens.shape == shape and tokens.max() < logits.shape[-1]:  # else it classifies
        tokens = tokens.to(logits.device)
        labels = given.get("labels")
        if labels is not None and labels.shape == shape and "decoder_input_ids" not in given:
            tokens = labels.to(logits.device)  # they leave out the prompt
        targets[..., :-1] = torch.where(real[..., 1:], tokens[..., 1:], _NONE).clamp(min=_NONE)
    rows = logits.reshape(-1, logits.shape[-1])
    return rows if real.all() else rows[real.reshape(-1)], targets[real]
