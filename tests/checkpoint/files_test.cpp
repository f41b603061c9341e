#include "dcp_metadata.h"
#include "metatrace/checkpoint/inspect.h"
#include "support/checkpoints.h"
#include "support/seeds.h"
#include "write/data_files.h"

#include <doctest/doctest.h>
#include <sys/resource.h>

#include <algorithm>
#include <latch>
#include <thread>

using namespace metatrace;
using namespace metatrace::checkpoint;
using namespace metatrace::test;
using doctest::Contains;

static Dict sampleState(int32_t first = 0) {
  return {{"small", Tensor::of(counting({2}, first))},
          {"step", Bytes::of(int64_t{first})},
          {"large", Tensor::of(counting({4, 5}, first))}};
}

static void editMetadata(const Folder& folder, const std::function<void(Metadata&)>& edit) {
  Metadata metadata = parseMetadata(folder.read(".metadata"));
  edit(metadata);
  folder.write(".metadata", pickleMetadata(metadata));
}

TEST_CASE("F1: the options, the folders and the names of the files") {
  const WriteOptions usual;
  CHECK(
      (!usual.isFilePerItem && usual.syncs && usual.threads == 1 && usual.copyAhead == 10'000'000 && usual.overwrites));
  const Folder folder;
  CHECK(!save(sampleState(), folder / "a/b"));
  CHECK(save(sampleState(), folder / "a/b"));
  CHECK_THROWS_WITH_AS(save(sampleState(1), folder / "a/b", {.overwrites = false}),
                       Contains("holds a checkpoint already"), InputError);
  CHECK(elementsOf(dataAt(loadAll(folder / "a/b"), "small")) == Elements{0, 1});

  for (const WriteOptions& options : {WriteOptions{.isFilePerItem = true}, WriteOptions{.threads = 3}}) {
    const Folder own;
    save(sampleState(), own, options);
    CHECK(own.names() == ".metadata __0_0.distcp __0_1.distcp __0_2.distcp ");
  }
  CHECK_THROWS_AS(FileSystemWriter(folder, {.threads = 0}), InputError);
}

TEST_CASE("F2: bytes items are dealt in turn, and tensors go largest first to the lightest file") {
  Dict state;
  for (const int64_t size : {3, 9, 5, 5, 1})
    state.emplace_back(std::to_string(state.size()), Tensor::of(counting({size})));
  for (const char* key : {"x", "y", "z"}) state.emplace_back(key, Bytes::of(key[0] == 'x'));
  // The shard weighs 2, not the 1,000 of its tensor.
  state.emplace_back("shard", parseMesh("500").distribute(Tensor::of(counting({1000})), 0));
  const SavePlan plan = planSave(state);
  using Files = std::vector<std::vector<size_t>>;
  CHECK(splitIntoFiles(plan, {.threads = 2}) == Files{{5, 7, 1, 0, 4}, {6, 2, 3, 8}});

  const Folder folder;
  const std::vector<WriteResult> results = FileSystemWriter(folder).write(4, plan, state);
  uint64_t end = 0;
  for (const size_t position : {5, 6, 7, 0, 1, 2, 3, 4, 8}) {
    const WriteResult& result = results[position];
    CHECK((result.id == plan[position].id && result.file == "__4_0.distcp" && result.offset == end));
    CHECK(folder.read(result.file).substr(end, 4) == "PK\3\4");  // F14
    end += result.length;
  }
  CHECK(folder.read("__4_0.distcp").size() == end);
}

TEST_CASE("F2, F7: the caller is one of the workers, and another's error fails the save") {
  const Folder folder;
  save(sampleState(), folder);
  const std::string before = folder.names();
  const SavePlan plan = planSave(Dict{{"a", Bytes()}, {"b", Bytes()}, {"c", Bytes()}});
  std::latch together(3);
  std::atomic<int> onCaller = 0;
  auto dataOf = [&, caller = std::this_thread::get_id()](size_t) -> ItemData {
    together.arrive_and_wait();
    if (std::this_thread::get_id() != caller) throw Error("a worker failed");
    ++onCaller;
    return Bytes::of(true);
  };
  CHECK_THROWS_WITH(FileSystemWriter(folder, {.threads = 3}).write(0, plan, dataOf), "a worker failed");
  CHECK(onCaller == 1);
  CHECK(folder.names() == before);
}

TEST_CASE("F7: a commit that lacks an item is refused") {
  const Folder folder;
  save(sampleState(), folder);
  const Dict state = sampleState(9);
  SavePlan plan = planSave(state);
  const Metadata metadata = mergePlans({&plan, 1});
  plan.pop_back();
  const FileSystemWriter writer(folder);
  PendingSave pending = writer.prepare();
  CHECK_THROWS_WITH(writer.commit(std::move(pending), metadata, writer.write(0, plan, state)),
                    Contains("large: no rank wrote [0:4, 0:5]"));
  CHECK(folder.names() == ".metadata __0_0.distcp ");
  CHECK(elementsOf(dataAt(loadAll(folder), "small")) == Elements{0, 1});
}

TEST_CASE("F3: a view takes only its own elements along") {
  const Folder folder;
  save(Dict{{"column", Tensor::of(counting({3, 100'000}).narrowed({{0, 7}, {3, 1}}))}}, folder);
  CHECK(folder.read("__0_0.distcp").size() < 2000);
  CHECK(elementsOf(dataAt(loadAll(folder), "column")) == Elements{7, 100'007, 200'007});
  CHECK_THROWS_WITH(
      save(Dict{{"w", Tensor{{DType::Int32, {2}}, {{Box::whole({2}), {nullptr, DType::Int32, {2}, {1}}}}}}}, folder),
      Contains("w: it has no memory"));
}

TEST_CASE("F4: an asynchronous save snapshots first") {
  const Folder folder;
  const TensorData data = counting({3});
  std::future<bool> saving = saveAsync(Dict{{"w", Tensor::of(data)}}, folder);
  static_cast<int32_t*>(data.first)[2] = -1;
  CHECK(!saving.get());
  CHECK(elementsOf(dataAt(loadAll(folder), "w")) == Elements{0, 1, 2});
}

TEST_CASE("F5: without coordination, each rank has metadata of its own") {
  const Folder folder;
  const FileSystemWriter writer(folder, {.isCoordinated = false, .saveId = "step 7", .ranks = 2});
  for (const int64_t rank : {0, 1, 1}) {
    const Dict state = {{"w", parseMesh("2").distribute(Tensor::of(counting({4})), rank)}, {"rank", Bytes::of(rank)}};
    SavePlan plan = planSave(state);
    const Metadata metadata = mergePlans({&plan, 1}, {.allowsGaps = true});
    PendingSave pending = writer.prepare(rank);
    writer.commit(std::move(pending), metadata, writer.write(rank, plan, state));
  }
  CHECK(folder.names() == "__0.metadata __0_0.distcp __1.metadata __1_0.*.distcp ");
  const Checkpoint second(folder, {.rank = 1});
  CHECK(second.readBytes(*second.metadata().find("rank")).scalar() == Bytes::Scalar(int64_t{1}));
  CHECK(verify(folder).isWhole());
  CHECK_THROWS_WITH(loadAll(folder), Contains("rank: ranks 0 and 1 saved it with different contents"));
  const Checkpoint merged(folder, {.fromLowestRank = {"rank"}});
  State state = emptyState(merged.metadata());
  merged.load(state);
  CHECK(elementsOf(dataAt(state, "w")) == Elements{0, 1, 2, 3});
  CHECK(merged.readBytes(*merged.metadata().find("rank")).scalar() == Bytes::Scalar(int64_t{0}));

  CHECK(save(sampleState(), folder));
  CHECK(folder.names() == ".metadata __0_0.*.distcp ");
  CHECK_THROWS_WITH((void)writer.prepare(), Contains("cannot replace safely"));
}

TEST_CASE("F6: a save takes fresh names, and removes the old files and no others") {
  const Folder folder;
  save(sampleState(), folder, {.threads = 2});
  folder.write("__7_0.distcp", "left by a save that was killed");
  folder.write("notes.txt", "");
  save(sampleState(5), folder);
  CHECK(folder.names() == ".metadata __0_0.*.distcp notes.txt ");
  CHECK(elementsOf(dataAt(loadAll(folder), "small")) == Elements{5, 6});
}

TEST_CASE("F6: however saves overlap, the folder is whole, and holds the last that reported success") {
  struct Save {
    std::vector<Dict> states;
    std::vector<SavePlan> plans;
    Metadata metadata;
    std::optional<PendingSave> pending;
    std::vector<int64_t> ranksLeft;
    std::vector<WriteResult> results;
    bool isOver = false;
  };
  for (const uint64_t seed : seeds(200)) {
    CAPTURE(seed);
    Random random(seed);
    const Folder folder;
    const FileSystemWriter writer(folder, {.syncs = false});
    save(Dict{{"w", Tensor::of(counting({6}, -1))}}, folder, {.syncs = false});
    int32_t standing = -1;
    std::array<Save, 3> saves;
    int32_t lastBegun = -1;
    while (!std::ranges::all_of(saves, &Save::isOver)) {
      const auto number = static_cast<int32_t>(random.between(0, 2));
      Save& one = saves[number];
      if (one.isOver) continue;
      if (!one.pending) {
        const Mesh mesh{{{random.between(1, 3)}}};
        for (int64_t rank = 0; rank < mesh.ranks(); ++rank) {
          one.plans.push_back(
              planSave(one.states.emplace_back(Dict{{"w", mesh.distribute(Tensor::of(counting({6}, number)), rank)}})));
          one.ranksLeft.insert(one.ranksLeft.begin() + random.between(0, rank), rank);
        }
        one.metadata = mergePlans(one.plans);
        one.pending.emplace(writer.prepare());
        lastBegun = number;
      } else if (!one.ranksLeft.empty()) {
        const int64_t rank = one.ranksLeft.back();
        one.ranksLeft.pop_back();
        std::ranges::move(writer.write(rank, one.plans[rank], one.states[rank]), std::back_inserter(one.results));
      } else {
        one.isOver = true;
        try {
          writer.commit(std::move(*one.pending), one.metadata, one.results);
          standing = number;
        } catch (const InputError& error) {
          CHECK(error.what() == Contains("a later save"));
        }
      }
      REQUIRE(elementsOf(dataAt(loadAll(folder), "w")) == elementsOf(counting({6}, standing)));
    }
    CHECK(standing == lastBegun);
  }
}

TEST_CASE("P7, F1: one plan serves two saves, of which only one may finish if overwriting is off") {
  const Folder folder;
  SavePlan plan = planSave(sampleState());
  const Metadata metadata = mergePlans({&plan, 1});
  const FileSystemWriter writer(folder, {.overwrites = false});
  PendingSave first = writer.prepare();
  PendingSave second = writer.prepare();
  writer.commit(std::move(first), metadata, writer.write(0, plan, sampleState(1)));
  CHECK_THROWS_WITH(writer.commit(std::move(second), metadata, writer.write(0, plan, sampleState(2))),
                    Contains("overwriting is off"));
  CHECK(folder.names() == ".metadata __0_0.*.distcp ");
  CHECK(elementsOf(dataAt(loadAll(folder), "small")) == Elements{1, 2});
}

TEST_CASE("F8: items are read file by file, checked against their targets, and then reported") {
  const Folder folder;
  save(sampleState(), folder, {.isFilePerItem = true});
  const Checkpoint opened(folder);
  const LoadPlan plan = {{{"large", Ints{0, 0}, 9}, {}, {1, 2}, {}, {2, 2}}, {{"small", Ints{0}}, {}, {1}, {}, {1}}};
  const TensorData targets[] = {counting({2, 2}), counting({1})};
  std::vector<Elements> reported;
  opened.readInTurn(
      plan, [&](size_t item) { return targets[item]; },
      [&](size_t item) { reported.push_back(elementsOf(targets[item])); });
  CHECK(reported == std::vector<Elements>{{1}, {7, 8, 12, 13}});
  CHECK_THROWS_WITH_AS(opened.read(std::span(plan).first(1), std::vector{counting({4})}),
                       Contains("large: a part of the sizes [2, 2] cannot be read into one of [4]"), ShapeError);
}

TEST_CASE("F8: an item's window ends where the metadata says") {
  const Folder folder;
  save(sampleState(), folder);
  editMetadata(folder, [](Metadata& metadata) { --metadata.find("small")->chunks[0].place.length; });
  CHECK_THROWS_WITH_AS(loadAll(folder), Contains("__0_0.distcp: small: the zip has no directory"), InputError);
}

TEST_CASE("more files than descriptors are read") {
  const Folder folder;
  Tensor columns = parseMesh("300:1").distribute(Tensor::of(counting({2, 300})), 0, true);
  for (Shard& shard : columns.shards) shard = {shard.box, counting({2, 300}).narrowed(shard.box)};
  save(Dict{{"w", columns}}, folder, {.isFilePerItem = true, .syncs = false});
  rlimit before{};
  getrlimit(RLIMIT_NOFILE, &before);
  const rlimit few{100, before.rlim_max};
  setrlimit(RLIMIT_NOFILE, &few);
  CHECK(verify(folder).problems.empty());
  CHECK(elementsOf(dataAt(loadAll(folder), "w")) == elementsOf(counting({2, 300})));
  setrlimit(RLIMIT_NOFILE, &before);
}

TEST_CASE("F10: names stay inside the folder") {
  for (const char* name : {"../outside", "/outside", "a/../../outside", ""}) {
    const Folder folder;
    save(sampleState(), folder);
    editMetadata(folder, [&](Metadata& metadata) { metadata.files[0] = name; });
    CHECK_THROWS_WITH_AS(loadAll(folder), Contains("not inside its folder"), InputError);
  }
}

TEST_CASE("F10: a flipped bit is noticed, even outside the part that is read") {
  const Folder folder;
  save(Dict{{"w", Tensor::of(counting({8}, 0x41414141))}}, folder);
  std::string bytes = folder.read("__0_0.distcp");
  bytes[bytes.find("HAAA")] ^= 1;
  folder.write("__0_0.distcp", bytes);
  State half = Dict{{"w", parseMesh("2").distribute(Tensor::of(counting({8})), 0)}};
  CHECK_THROWS_WITH_AS(Checkpoint(folder).load(half), Contains("w: the zip member archive/data/0 fails its CRC"),
                       InputError);
  CHECK(verify(folder).problems.size() == 1);
  Checkpoint(folder, {.checksCrc = false}).load(half);
  CHECK(elementsOf(dataAt(half, "w")) == elementsOf(counting({4}, 0x41414141)));
}

TEST_CASE("F11: listing reads no data") {
  const Folder folder;
  save(sampleState(), folder);
  std::filesystem::remove(folder / "__0_0.distcp");
  const Checkpoint opened(folder);
  MetaConverter converter;
  CHECK(toString(*opened.metaTensor(*opened.metadata().find("large"), converter).fake) == "int32[4, 5]");
  const Listing listing = list(opened);
  CHECK(listing.items.size() == 3);
  CHECK(listing.warnings.at(0).c_str() == Contains("__0_0.distcp: it cannot be read"));
}

TEST_CASE("verifying finds gaps, overlaps and items that were never written") {
  const struct {
    std::function<void(std::vector<Chunk>&)> edit;
    const char* problem;
  } cases[] = {
      {[](auto& chunks) { chunks.pop_back(); }, "w: no saved chunk holds 2 of the 4 elements"},
      {[](auto& chunks) { chunks[1].box.offsets[0] = 1; }, "w: the saved chunks [0:2] and [1:3] overlap"},
      {[](auto& chunks) { chunks[1].place = {}; }, "w: the metadata lists the chunk [2:4], but no file"},
      {[](auto& chunks) { chunks[1].place.length += 1; }, "it is cut short"},
  };
  for (const auto& c : cases) {
    const Folder folder;
    save(Dict{{"w", Tensor{{DType::Int32, {4}}, {{{{0}, {2}}, counting({2})}, {{{2}, {2}}, counting({2})}}}}}, folder);
    editMetadata(folder, [&](Metadata& metadata) { c.edit(metadata.find("w")->chunks); });
    const std::vector<std::string> problems = verify(folder).problems;
    REQUIRE(problems.size() == 1);
    CHECK(problems[0].c_str() == Contains(c.problem));
    CHECK_THROWS_AS(loadAll(folder), InputError);
  }
}

TEST_CASE("P11, P12: a load converts the dtype, gives memory to what has none, and replaces values") {
  const Folder folder;
  Dict saved = sampleState(7);
  saved.emplace_back("betas", List{Bytes::of(0.9), Bytes::of("x")});
  save(saved, folder);
  State state = Dict{{"small", Tensor{{DType::Float64, {2}}, {{Box::whole({2})}}}}, {"step", Bytes()}};
  const Checkpoint opened(folder);
  opened.load(state);
  CHECK(static_cast<double*>(dataAt(state, "small").first)[1] == 8.0);
  CHECK(std::get<Bytes>(at(state, "step")).scalar() == Bytes::Scalar(int64_t{7}));
  CHECK(list(opened, {.showsValues = true}).items.back().note == "[0.9, 'x']");
}
