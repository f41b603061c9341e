#pragma once

// Which tensors a conversion casts.

#include "convert/outputs.h"
#include "convert/quantization.h"

namespace metatrace::checkpoint {

/// Gives the dtype to the weights among the outputs, and to what the options name, and warns of those that keep theirs.
void chooseDTypes(ConversionJob& job, DType dtype, const Quantization& quantization);

/// Throws InputError if a quantized weight is written and a scale that it needs is not.
void checkScalesStay(const ConversionJob& job, const Quantization& quantization);

/// `problem` names the tensor and its value.
[[noreturn]] void refuseCast(std::string_view problem);

}  // namespace metatrace::checkpoint
