#pragma once

// Eager PyTorch's layout laws on plain integers: the oracle for the stride algebra, with which it shares no code.
// Every tensor here has at least one element.

#include <cstdint>
#include <optional>
#include <vector>

namespace metatrace::eager {

using List = std::vector<int64_t>;

struct Tensor {
  List sizes, strides;
};

bool isContiguous(const Tensor& tensor);
/// For 4 or 5 dimensions, and false otherwise.
bool isChannelsLastContiguous(const Tensor& tensor);
bool suggestsChannelsLast(const Tensor& tensor);
bool isDense(const Tensor& tensor);

List preservedStrides(const Tensor& tensor);
List elementwiseStrides(const List& sizes, const std::vector<Tensor>& operands);
std::optional<List> viewStrides(const Tensor& tensor, const List& sizes);

}  // namespace metatrace::eager
