#include "legacy_keys.h"

namespace metatrace::analysis {
namespace {

// clang-format off
constexpr std::pair<std::string_view, std::string_view> kFormerEndings[] = {
    {"LayerNorm.weight", "LayerNorm.gamma"}, {"LayerNorm.bias", "LayerNorm.beta"},
    {".parametrizations.weight.original0", ".weight_g"}, {".parametrizations.weight.original1", ".weight_v"},
};

/// Each is some whole parts of a key.
constexpr std::string_view kDispensableParts[] = {
    // Buffers.
    "masked_bias", "causal_mask", "position_ids", "inv_freq", "original_inv_freq", "relative_position_index",
    "encoder.version", "decoder.version", "_float_tensor", "final_logits_bias",
    // The first port of T5 made this weight, which the architecture does not have.
    "block.0.layer.1.EncDecAttention.relative_attention_bias",
    // Heads for sentence pairs, and for predicting several tokens.
    "pooler", "cls.seq_relationship", "sop_classifier", "mtp", "mtp_layers",
};
// clang-format on

bool hasParts(std::string_view key, std::string_view parts) {
  return ("." + std::string(key) + ".").find("." + std::string(parts) + ".") != std::string::npos;
}

}  // namespace

std::string formerKey(std::string_view key) {
  for (const auto& [ending, former] : kFormerEndings)
    if (key.ends_with(ending)) return std::string(key.substr(0, key.size() - ending.size())).append(former);
  return {};
}

std::string_view dispensableKind(std::string_view key, const MetaTensor& tensor) {
  for (const std::string_view parts : kDispensableParts)
    if (hasParts(key, parts)) return parts;
  const Dims& sizes = tensor.sizes();
  const bool isMask = sizes.size() == 4 && (sizes[0] * sizes[1]).isSameAs(1) && sizes[2].isSameAs(sizes[3]);
  return isMask && (key.ends_with("attn.bias") || key.ends_with("attention.bias")) ? "mask" : "";
}

bool hasDefault(std::string_view key) { return hasParts(key, "final_logits_bias"); }

}  // namespace metatrace::analysis
