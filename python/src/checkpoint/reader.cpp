// What `metatrace.checkpoint.FileSystemReader` calls. Only its callbacks hold the GIL.

#include "metatrace/checkpoint/reader.h"
#include "interruptible.h"

#include "checkpoint/descriptions.h"

#include <nanobind/stl/string_view.h>

namespace metatrace::python {
namespace {

using namespace checkpoint;

/// A key, the saved chunk's offsets and likely position, and the offsets and lengths within it.
using WantedItem = std::tuple<std::string, Numbers, size_t, Numbers, Numbers>;

const Entry& entryNamed(const Checkpoint& self, const std::string& key) {
  if (const Entry* entry = self.metadata().find(key)) return *entry;
  throw ShapeError(key + ": the checkpoint has no such key");
}

/// As the writer's `commit` takes them.
std::vector<DescribedEntry> describeEntries(const Checkpoint& self) {
  std::vector<DescribedEntry> entries;
  for (const Entry& entry : self.metadata().entries()) {
    auto& tensor = std::get<2>(entries.emplace_back(entry.key, entry.path, std::nullopt));
    if (!entry.tensor) continue;
    const TensorInfo& info = *entry.tensor;
    auto& chunks =
        std::get<6>(tensor.emplace(info.dtypeName(), toNumbers(info.sizes), name(info.layout), name(info.memoryFormat),
                                   info.requiresGrad, info.isPinned, std::vector<DescribedBox>()));
    for (const Chunk& chunk : entry.chunks)
      chunks.emplace_back(toNumbers(chunk.box.offsets), toNumbers(chunk.box.sizes));
  }
  return entries;
}

nb::bytes readArchive(const Checkpoint& self, const std::string& key, size_t chunk) {
  const std::string archive = [&] {
    const Interruptible interruptible;
    const WithoutGil released;
    return self.readBytes(entryNamed(self, key), chunk).archive;
  }();
  return nb::bytes(archive.data(), archive.size());
}

LoadPlan planOf(const std::vector<WantedItem>& wanted) {
  LoadPlan plan;
  for (const auto& [key, chunk, hint, offsets, lengths] : wanted)
    plan.push_back({{key, toInts(chunk), hint}, {}, toInts(offsets), {}, toInts(lengths)});
  return plan;
}

void readItems(const Checkpoint& self, const std::vector<WantedItem>& wanted,
               const nb::typed<nb::list, AnyObject>& described, int threads) {
  std::vector<TensorData> targets;
  for (const nb::handle target : described) targets.push_back(toTensorData(target));
  const Interruptible interruptible;
  const WithoutGil released;
  self.read(planOf(wanted), targets, {.threads = threads});
}

void readItemsInTurn(const Checkpoint& self, const std::vector<WantedItem>& wanted, const ItemCallback& target,
                     const ItemCallback& done) {
  auto targetOf = [&](size_t position) -> std::optional<TensorData> {
    const WithGil acquired;
    const nb::object described = callBack(target, position);
    return described.is_none() ? std::nullopt : std::optional(toTensorData(described));
  };
  auto report = [&](size_t position) {
    const WithGil acquired;
    callBack(done, position);
  };
  const Interruptible interruptible;
  const WithoutGil released;
  self.readInTurn(planOf(wanted), targetOf, report);
}

}  // namespace

void bindCheckpointReader(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<Checkpoint>(module, "CheckpointReader")
      .def(
          "__init__",
          [](Checkpoint* self, const nb::bytes& path, std::optional<int64_t> rank, bool checksCrc, bool checksPeers,
             bool isOneSave) {
            const std::string name(viewOf(path));
            const Interruptible interruptible;
            const WithoutGil released;
            new (self) Checkpoint(
                name, {.rank = rank, .checksCrc = checksCrc, .checksPeers = checksPeers, .isOneSave = isOneSave});
          },
          "path"_a, "rank"_a.none(), "check_crc"_a, "check_peers"_a = true, "one_save"_a = false)
      .def_prop_ro("format", [](const Checkpoint& self) { return name(self.format()); })
      .def_prop_ro("warnings", &Checkpoint::warnings)
      .def_prop_ro("later_saves", &Checkpoint::laterSaves)
      .def_prop_ro("stamp",
                   [](const Checkpoint& self) {
                     const std::optional<SaveStamp>& stamp = self.metadata().stamp;
                     return stamp ? std::optional(std::tuple(stamp->id, stamp->number)) : std::nullopt;
                   })
      .def("entries", describeEntries)
      .def("check_covered",
           [](const Checkpoint& self, const std::string& key, const Numbers& offsets, const Numbers& sizes) {
             self.planner().forEachOverlap(entryNamed(self, key), {toInts(offsets), toInts(sizes)},
                                           [](size_t, const Box&) {});
           })
      .def("read_archive", readArchive)
      .def("read", readItems)
      .def("read_in_turn", readItemsInTurn);
}

}  // namespace metatrace::python
