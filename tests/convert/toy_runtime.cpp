#include "toy_runtime.h"

namespace metatrace::test {

Toy dense(const Ints& sizes) {
  Ints strides(sizes.size(), 1);
  for (size_t dim = sizes.size(); dim-- > 1;) strides[dim - 1] = strides[dim] * std::max<int64_t>(sizes[dim], 1);
  int64_t nbytes = 4;
  for (const int64_t size : sizes) nbytes *= size;
  return std::make_shared<ToyTensor>(
      ToyTensor{std::make_shared<Buffer>(Buffer{nbytes}), {.sizes = sizes, .strides = strides}});
}

Toy alias(const Toy& source, const Ints& sizes, const Ints& strides, int64_t offset) {
  return std::make_shared<ToyTensor>(ToyTensor{source->buffer, {.sizes = sizes, .strides = strides, .offset = offset}});
}

Toy view(const Toy& source, const Ints& sizes, const Ints& strides, int64_t offset) {
  Toy toy = alias(source, sizes, strides, offset);
  toy->base = source->base ? source->base : source;
  return toy;
}

RealTensor describe(const Toy& toy) {
  RealTensor real = toy->fields;
  real.identity = toy;
  real.storage = {.identity = toy->buffer, .nbytes = toy->buffer->nbytes};
  if (toy->base) real.base = std::make_shared<RealTensor>(describe(toy->base));
  if (toy->grad) real.grad = std::make_shared<RealTensor>(describe(toy->grad));
  return real;
}

Fake convert(MetaConverter& converter, const RealTensor& real, const ConvertOptions& options) {
  const Conversion conversion = converter(real, options);
  if (!conversion) throw std::runtime_error("refused: " + conversion.refusal);
  const std::optional<Difference> difference = firstDifference(real, *conversion.fake);
  CHECK((difference ? toString(*difference) : "none") == "none");
  return conversion.fake;
}

Fake convert(MetaConverter& converter, const Toy& toy, const ConvertOptions& options) {
  return convert(converter, describe(toy), options);
}

std::string geometryOf(const Fake& fake) {
  return toString(fake->sizes()) + " " + toString(fake->strides()) + " " + toString(fake->offset());
}

}  // namespace metatrace::test
