#include "eager_strides.h"

#include <algorithm>

namespace metatrace::eager {
namespace {

List rowMajorOrder(size_t rank) {
  List order;
  for (size_t dim = rank; dim-- > 0;) order.push_back(static_cast<int64_t>(dim));
  return order;
}

List channelsLastOrder(size_t rank) { return rank == 4 ? List{1, 3, 2, 0} : List{1, 4, 3, 2, 0}; }

List packed(const List& sizes, const List& order) {
  List strides(sizes.size());
  int64_t next = 1;
  for (const int64_t dim : order) {
    strides[dim] = next;
    next *= sizes[dim];
  }
  return strides;
}

bool isPacked(const Tensor& tensor, const List& order) {
  const List expected = packed(tensor.sizes, order);
  auto agrees = [&](int64_t dim) { return tensor.sizes[dim] == 1 || tensor.strides[dim] == expected[dim]; };
  return std::ranges::all_of(order, agrees);
}

/// The first operand with an opinion says whether `inner` belongs outside `outer`.
std::optional<bool> belongsOutside(const List& sizes, const std::vector<List>& strides, int64_t inner, int64_t outer) {
  for (const List& stride : strides) {
    if (stride[inner] == 0 || stride[outer] == 0) continue;
    if (stride[inner] != stride[outer]) return stride[inner] > stride[outer];
    if (sizes[inner] > sizes[outer]) return true;
  }
  return std::nullopt;
}

List sortedStrides(const List& sizes, const std::vector<List>& strides) {
  List order = rowMajorOrder(sizes.size());
  for (size_t start = 1; start < order.size(); ++start) {
    size_t moving = start;
    for (size_t inner = start; inner-- > 0;) {
      const std::optional<bool> swaps = belongsOutside(sizes, strides, order[inner], order[moving]);
      if (!swaps) continue;
      if (!*swaps) break;
      std::swap(order[inner], order[moving]);
      moving = inner;
    }
  }
  return packed(sizes, order);
}

}  // namespace

bool isContiguous(const Tensor& tensor) { return isPacked(tensor, rowMajorOrder(tensor.sizes.size())); }

bool isChannelsLastContiguous(const Tensor& tensor) {
  const size_t rank = tensor.sizes.size();
  return (rank == 4 || rank == 5) && isPacked(tensor, channelsLastOrder(rank));
}

bool suggestsChannelsLast(const Tensor& tensor) {
  const size_t rank = tensor.sizes.size();
  if ((rank != 4 && rank != 5) || tensor.strides[1] == 0) return false;
  int64_t covered = 0;
  for (const int64_t dim : channelsLastOrder(rank)) {
    if (tensor.strides[dim] < covered || (dim == 0 && covered == tensor.strides[1])) return false;
    covered = tensor.strides[dim] * tensor.sizes[dim];
  }
  return true;
}

bool isDense(const Tensor& tensor) {
  List order = rowMajorOrder(tensor.sizes.size());
  std::ranges::sort(order, [&](int64_t a, int64_t b) { return tensor.strides[a] < tensor.strides[b]; });
  return isPacked(tensor, order);
}

List preservedStrides(const Tensor& tensor) {
  return isDense(tensor) ? tensor.strides : sortedStrides(tensor.sizes, {tensor.strides});
}

List elementwiseStrides(const List& sizes, const std::vector<Tensor>& operands) {
  auto all = [&](auto predicate) { return std::ranges::all_of(operands, predicate); };
  if (all([&](const Tensor& x) { return x.sizes == sizes; })) {
    if (all(isContiguous)) return packed(sizes, rowMajorOrder(sizes.size()));
    if (sizes.size() == 4 && all(isChannelsLastContiguous)) return packed(sizes, channelsLastOrder(4));
    if (all([&](const Tensor& x) { return isDense(x) && x.strides == operands[0].strides; }))
      return operands[0].strides;
  }
  std::vector<List> aligned;
  for (const Tensor& operand : operands) {
    List& strides = aligned.emplace_back(sizes.size() - operand.sizes.size(), 0);
    for (size_t dim = 0; dim < operand.sizes.size(); ++dim)
      strides.push_back(operand.sizes[dim] == sizes[strides.size()] ? operand.strides[dim] : 0);
  }
  return sortedStrides(sizes, aligned);
}

std::optional<List> viewStrides(const Tensor& tensor, const List& sizes) {
  List strides(sizes.size(), 1);
  size_t unplaced = sizes.size();
  for (size_t dim = tensor.sizes.size(); dim > 0;) {
    const int64_t step = tensor.strides[dim - 1];
    int64_t run = tensor.sizes[--dim];
    while (dim > 0 && (tensor.sizes[dim - 1] == 1 || tensor.strides[dim - 1] == run * step)) run *= tensor.sizes[--dim];
    int64_t placed = 1;
    for (; unplaced > 0 && (placed < run || sizes[unplaced - 1] == 1); placed *= sizes[--unplaced])
      strides[unplaced - 1] = placed * step;
    if (placed != run) return std::nullopt;
  }
  return strides;
}

}  // namespace metatrace::eager
