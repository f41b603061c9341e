#pragma once

// Tensors and operators' arguments to and from Python. `MetaTensor` itself is a bound class: use `nb::cast`.

#include "formulas.h"
#include "metatrace/ops/arg.h"

namespace metatrace::python {

/// Each takes a name, or an object such as `torch.float32` that prints as one. Throws InputError.
DType toDType(nb::handle object);
Device toDevice(nb::handle object);
Layout toLayout(nb::handle object);
MemoryFormat toMemoryFormat(nb::handle object);

/// `float32[2, 3] strides=[1, 2] view`: what a repr shows.
std::string summarize(const MetaTensor& tensor, bool hasStrides = true);

/// A list becomes a tuple, and a dtype, device, layout or memory format its name. Formulas must be of `env`.
/// Throws InputError for a reference to a graph's value or subgraph.
nb::object toPython(const Arg& arg, const ShapeEnv& env);

}  // namespace metatrace::python
