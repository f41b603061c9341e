// Ranks that save on their own, into a folder that holds an earlier save.

#include "metatrace/checkpoint/inspect.h"
#include "support/checkpoints.h"
#include "support/seeds.h"

#include <doctest/doctest.h>

#include <barrier>
#include <thread>

using namespace metatrace;
using namespace metatrace::checkpoint;
using namespace metatrace::test;

static FileSystemWriter writerOf(const Folder& folder, int64_t ranks, const std::string& id, int64_t number) {
  return FileSystemWriter(folder,
                          {.syncs = false, .isCoordinated = false, .saveId = id, .ranks = ranks, .saveNumber = number});
}

/// With a number, the save is counted rather than named.
static void saveAlone(const Folder& folder, int64_t rank, int64_t ranks, int32_t step, int64_t number = 0) {
  const FileSystemWriter writer = writerOf(folder, ranks, number > 0 ? "run" : std::to_string(step), number);
  const Dict state = {{"w", Mesh{{{ranks}}}.distribute(Tensor::of(counting({12}, step)), rank)}};
  SavePlan plan = planSave(state);
  const Metadata metadata = mergePlans({&plan, 1}, {.allowsGaps = true});
  PendingSave pending = writer.prepare(rank);
  writer.commit(std::move(pending), metadata, writer.write(rank, plan, state));
}

static bool holdsStep(const Folder& folder, int32_t step) {
  return verify(folder).isWhole() && elementsOf(dataAt(loadAll(folder), "w")) == elementsOf(counting({12}, step));
}

static int64_t countFiles(const Folder& folder) { return std::ranges::count(folder.names(), ' '); }

TEST_CASE("whichever ranks run ahead or die, the folder holds the last save that all of them finished") {
  for (const uint64_t seed : seeds(60)) {
    CAPTURE(seed);
    Random random(seed);
    const Folder folder;
    int32_t standing = 0;
    for (const int64_t rank : {0, 1}) saveAlone(folder, rank, 2, standing);
    for (int32_t job = 100; job <= 400; job += 100) {
      std::vector<int32_t> done(random.between(1, 4), job);
      for (int64_t turns = random.between(1, 10); turns > 0; --turns) {
        const int64_t rank = random.between(0, std::ssize(done) - 1);
        saveAlone(folder, rank, std::ssize(done), ++done[rank]);
        if (std::ranges::min(done) > job) standing = std::ranges::min(done);
        REQUIRE(holdsStep(folder, standing));
      }
    }
    for (const int64_t rank : {2, 0, 3, 1}) saveAlone(folder, rank, 4, 500);
    CHECK(holdsStep(folder, 500));
    CHECK(countFiles(folder) == 8);
  }
}

TEST_CASE("ranks that finish at the same moment leave one save and no other files") {
  constexpr int64_t kRanks = 6;
  const Folder folder;
  int32_t step = 0;
  std::barrier saved(kRanks, [&]() noexcept {
    CHECK(holdsStep(folder, step++));
    CHECK(countFiles(folder) == 2 * kRanks);
  });
  std::vector<std::jthread> ranks;
  ranks.reserve(kRanks);
  for (int64_t rank = 0; rank < kRanks; ++rank)
    ranks.emplace_back([&, rank] {
      for (int32_t own = 0; own < 50; ++own) {
        saveAlone(folder, rank, kRanks, own);
        saved.arrive_and_wait();
      }
    });
}

TEST_CASE("a rank that has run ahead is told that its last save is not the one that it reads") {
  const Folder folder;
  for (const auto& [rank, step] : {std::pair(0, 1), {1, 1}, {0, 2}}) saveAlone(folder, rank, 2, step);
  const Checkpoint own(folder, {.rank = 0});
  REQUIRE(own.warnings().size() == 1);
  CHECK(own.warnings()[0].c_str() == doctest::Contains("not all ranks have finished"));
}

TEST_CASE("a disk with some of the ranks keeps its old part until the save is published") {
  const Folder folder;
  auto savedStep = [&] { return Checkpoint(folder, {.rank = 0}).metadata().stamp.value_or(SaveStamp()).id; };
  for (const int32_t step : {100, 200}) saveAlone(folder, 0, 2, step);
  CHECK(savedStep() == "100");
  writerOf(folder, 2, "200", 0).publish(0);
  CHECK(savedStep() == "200");
  CHECK(countFiles(folder) == 2);
}

TEST_CASE("ranks that count their saves are whole only while all have begun the same ones") {
  const Folder folder;
  for (const int64_t rank : {0, 1}) saveAlone(folder, rank, 2, 100, 1);
  (void)writerOf(folder, 2, "a later run", 2).prepare(0);
  CHECK(holdsStep(folder, 100));

  saveAlone(folder, 0, 2, 200, 2);
  CHECK(verify(folder).whyUnknown.c_str() == doctest::Contains("out of step"));
  CHECK(verify(folder, {}, {.isOneSave = true}).isWhole());
  CHECK_THROWS_WITH(Checkpoint{folder}, doctest::Contains("out of step"));
  (void)writerOf(folder, 2, "run", 2).prepare(1);  // It fails, but has counted the save.
  CHECK(holdsStep(folder, 100));

  saveAlone(folder, 0, 2, 300, 3);  // Rank 1 skips this one.
  (void)writerOf(folder, 2, "run", 4).prepare(0);
  saveAlone(folder, 1, 2, 400, 3);
  CHECK_FALSE(verify(folder).isComplete());

  for (const int64_t rank : {1, 0}) saveAlone(folder, rank, 2, 500, 5);
  CHECK(holdsStep(folder, 500));
  CHECK(countFiles(folder) == 4);
}

TEST_CASE("a counted save with overwriting off does not take its own mark for a checkpoint") {
  const Folder folder;
  const FileSystemWriter writer(
      folder, {.overwrites = false, .isCoordinated = false, .saveId = "run", .ranks = 1, .saveNumber = 1});
  writer.commit(writer.prepare(0), {}, {});
  CHECK(verify(folder).isWhole());
}

TEST_CASE("with overwriting off, the files of further ranks are a checkpoint too") {
  const Folder folder;
  saveAlone(folder, 3, 4, 1);
  const FileSystemWriter writer(folder, {.overwrites = false, .isCoordinated = false, .saveId = "2", .ranks = 2});
  CHECK_THROWS_WITH((void)writer.prepare(0), doctest::Contains("overwriting is off"));
}
