#pragma once

#include "trace/recording.h"

namespace metatrace::python {

using Arguments = TupleOf<AnyObject>;
using Keywords = nb::typed<nb::dict, nb::str, AnyObject>;

/// An argument that PyTorch passes to an operator. Throws InputError for a value of another trace.
Operand toOperand(Recording& recording, nb::handle object, bool isAdapted = false);
std::vector<Operand> toOperands(Recording& recording, nb::handle items);
std::vector<Operand> toOperands(Recording& recording, const Arguments& args, const Keywords& keywords);

/// Stands for a tensor in the arguments of a call that Python is to make.
struct Slot {
  size_t index;
};

/// An argument that is no tensor or list. `constant` turns a kind, such as `dtype`, and a name into PyTorch's object.
nb::object describeLiteral(const Arg& arg, const ShapeEnv& env, nb::handle constant);

}  // namespace metatrace::python
