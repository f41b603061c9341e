#pragma once

// The dicts and lists around a conversion's outputs: the source's own where it records them, less what is left out.

#include "convert/outputs.h"

namespace metatrace::checkpoint {

/// Gives an output's value. `original` is what stood in its place in the source's nesting, or None.
using ItemMaker = std::function<pickle::Value(const Output& output, pickle::Value original)>;

pickle::Value nestedOutputs(const ConversionJob& job, pickle::Arena& arena, const ItemMaker& makeItem);

/// The same with a placeholder for each item: a tensor's call without its storage, which keeps its class and
/// attributes.
pickle::Value nestingWithoutItems(const ConversionJob& job, pickle::Arena& arena);

/// Whether the item is a tensor with attributes that hold further tensors, which only `torch.save` can write.
bool hasTensorAttributes(const Contents& contents, const Entry& entry);

}  // namespace metatrace::checkpoint
