#include "metatrace/checkpoint/convert.h"
#include "support/checkpoints.h"
#include "support/seeds.h"

#include <doctest/doctest.h>

using namespace metatrace;
using namespace metatrace::checkpoint;
using namespace metatrace::test;

namespace {

Mesh randomMesh(Random& random) {
  Mesh mesh;
  for (int64_t axes = random.between(0, 3); axes > 0; --axes)
    mesh.axes.push_back({random.between(1, 3), random.oneIn(4) ? std::nullopt : std::optional(random.between(0, 2))});
  return mesh;
}

/// Memory of these sizes whose dimensions lie in a random order, some with gaps.
TensorData scattered(Random& random, const Ints& sizes) {
  std::vector<size_t> order;
  for (size_t dim = 0; dim < sizes.size(); ++dim)
    order.insert(order.begin() + random.between(0, std::ssize(order)), dim);
  Ints strides = sizes;
  int64_t extent = random.oneIn(5) ? 2 : 1;
  for (const size_t dim : order) extent = (strides[dim] = extent) * (sizes[dim] + random.between(0, 1));
  TensorData data = counting({extent}, static_cast<int32_t>(random.between(0, 1 << 20)));
  data.sizes = sizes;
  data.strides = strides;
  return data;
}

}  // namespace

TEST_CASE("tensors come back from any mesh onto any other") {
  for (const uint64_t seed : seeds(60)) {
    CAPTURE(seed);
    Random random(seed);
    std::vector<TensorData> tensors;
    for (int i = 0; i < 5; ++i) {
      Ints sizes;
      for (int64_t rank = random.between(0, 4); rank > 0; --rank)
        sizes.push_back(random.oneIn(12) ? 0 : random.between(1, 7));
      tensors.push_back(scattered(
          random, i == 0 && random.oneIn(6) ? Ints{random.between(300, 500), 3, random.between(200, 300)} : sizes));
    }
    auto stateOn = [](const Mesh& mesh, int64_t rank, const std::vector<TensorData>& wholes) {
      Dict state;
      for (const TensorData& data : wholes)
        state.emplace_back(std::to_string(state.size()), mesh.distribute(Tensor::of(data), rank));
      return state;
    };

    const Folder folder;
    const Mesh before = randomMesh(random);
    std::vector<SavePlan> plans(before.ranks());
    for (int64_t rank = 0; rank < before.ranks(); ++rank) plans[rank] = planSave(stateOn(before, rank, tensors));
    const Metadata metadata = mergePlans(plans, {random.oneIn(2)});
    const FileSystemWriter writer(folder, {.isFilePerItem = random.oneIn(4),
                                           .syncs = false,
                                           .threads = random.pick({1, 3}),
                                           .compresses = random.oneIn(4)});
    PendingSave pending = writer.prepare();
    std::vector<WriteResult> results;
    for (int64_t rank = 0; rank < before.ranks(); ++rank)
      std::ranges::move(writer.write(rank, plans[rank], stateOn(before, rank, tensors)), std::back_inserter(results));
    writer.commit(std::move(pending), metadata, results);

    std::string path = folder;
    if (random.oneIn(2)) {
      const Format format = random.pick({Format::Dcp, Format::Torch, Format::Safetensors});
      ConversionOptions options{format, format == Format::Dcp ? randomMesh(random) : Mesh()};
      if (format != Format::Dcp && random.oneIn(2)) options.shardBytes = 200;
      convert(Checkpoint(folder), path = folder / "converted", options);
    }
    CHECK(verify(path).problems.empty());

    const Checkpoint opened(path);
    const Mesh after = randomMesh(random);
    std::vector<TensorData> loaded;
    loaded.reserve(tensors.size());
    for (const TensorData& data : tensors) loaded.push_back(scattered(random, data.sizes));
    for (int64_t rank = 0; rank < after.ranks(); ++rank) {
      State state = stateOn(after, rank, loaded);
      opened.load(state, {.threads = random.pick({1, 2})});
    }
    for (size_t i = 0; i < tensors.size(); ++i) REQUIRE(elementsOf(loaded[i]) == elementsOf(tensors[i]));
  }
}
