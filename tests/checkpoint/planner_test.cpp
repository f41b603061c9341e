#include "metatrace/checkpoint/planner.h"

#include "plan/boxes.h"
#include "support/checkpoints.h"
#include "support/seeds.h"

#include <doctest/doctest.h>

using namespace metatrace;
using namespace metatrace::checkpoint;
using namespace metatrace::test;
using doctest::Contains;

namespace {

Tensor whole(const Ints& sizes, DType dtype = DType::Float32) { return {{dtype, sizes}, {{Box::whole(sizes)}}}; }

Tensor shardsOf(const Ints& sizes, std::initializer_list<Box> boxes) {
  Tensor tensor{{DType::Float32, sizes}};
  for (const Box& box : boxes) tensor.shards.push_back({box});
  return tensor;
}

std::string keysOf(const State& state) {
  std::string keys;
  for (const FlatItem& item : flatten(state)) keys += item.key + " ";
  return keys;
}

std::string textOf(const SavePlan& plan) {
  std::string text;
  for (const WriteItem& item : plan)
    text += item.id.key + (item.id.offsets ? toString(Box{*item.id.offsets, item.chunkSizes}) : "") + " ";
  return text;
}

Metadata metadataOf(const State& state, bool allowsGaps = false) {
  SavePlan plan = planMetadata(state);
  return mergePlans({&plan, 1}, {.allowsGaps = allowsGaps});
}

}  // namespace

TEST_CASE("P1: dicts are opened, and lists that hold a tensor or a dict") {
  const Dict state = {{"a", Dict{{"b", whole({2})}, {"empty", Dict{}}}},
                      {"plain", List{Bytes::of(1), List{Bytes::of(2)}}},
                      {"deep", List{Bytes::of(1), List{whole({})}}},
                      {"groups", List{Dict{{"lr", Bytes::of(0.1)}}}}};
  CHECK(keysOf(state) == "a.b plain deep.0 deep.1.0 groups.0.lr ");
  CHECK(flatten(state).back().path == Path{"groups", 0, "lr"});
  CHECK_THROWS_WITH_AS(flatten(Dict{{"a.b", whole({})}, {"a", Dict{{"b", whole({})}}}}), Contains("key a.b"),
                       InputError);
}

TEST_CASE("P1: a dict that was saved as one value loads as one") {
  const Metadata metadata = metadataOf(Dict{{"config", Bytes()}});
  const LoadPlan plan = LoadPlanner(metadata).plan(Dict{{"config", Dict{{"lr", Bytes()}, {"eps", Bytes()}}}});
  REQUIRE(plan.size() == 1);
  CHECK(plan[0].saved.key == "config");
}

TEST_CASE("P2: one item for a plain tensor, each local shard, or another value") {
  Tensor sharded = shardsOf({6}, {{{0}, {2}}, {{2}, {2}}, {{4}, {2}}});
  sharded.shards[1].isLocal = false;
  sharded.info = {DType::BFloat16, {6}, Layout::Strided, MemoryFormat::ChannelsLast, true, true};
  const SavePlan plan =
      planSave(Dict{{"p", whole({2, 3})}, {"s", sharded}, {"none", shardsOf({6}, {})}, {"n", Bytes()}});
  CHECK(textOf(plan) == "p[0:2, 0:3] s[0:2] s[4:6] n ");
  const TensorInfo info = plan[2].tensor.value();
  CHECK((info.dtype == DType::BFloat16 && info.sizes[0] == 6 && info.requiresGrad && info.isPinned));
  CHECK(info.memoryFormat == MemoryFormat::ChannelsLast);
  CHECK(!plan[3].tensor);
}

TEST_CASE("meta tensors are planned at their example sizes") {
  ShapeEnv env;
  const MetaTensor tensor = MetaTensor::contiguous(env, {env.newSymbol("n", {}, 5), 3}, DType::Int8);
  CHECK(textOf(planSave(Dict{{"w", Tensor::of(tensor)}})) == "w[0:5, 0:3] ");
  for (const SymInt unknown : {env.newUnbacked(), env.newSymbol("m") + 1})
    CHECK_THROWS_AS(Tensor::of(MetaTensor::contiguous(env, {unknown}, DType::Int8)), Unsupported);
}

TEST_CASE("P3: an item is its key and offsets, and its position only a hint") {
  CHECK(ItemId{"w", Ints{2}, 0} == ItemId{"w", Ints{2}, 7});
  CHECK(ItemId{"w", Ints{2}} != ItemId{"w", Ints{3}});
  CHECK(ItemId{"w", Ints{2}} != ItemId{"v", Ints{2}});
  CHECK(ItemId{"w", Ints()} != ItemId{"w"});
}

TEST_CASE("P4: one process can list every shard") {
  const Dict state = {{"w", parseMesh("3").distribute(whole({7}), 1, true)}};
  CHECK(textOf(planSave(state)) == "w[3:6] ");
  CHECK(textOf(planMetadata(state)) == "w[0:3] w[3:6] w[6:7] ");
  CHECK(metadataOf(state).find("w")->chunks.size() == 3);
}

TEST_CASE("P5: meshes split in turn") {
  const struct {
    std::string mesh;
    Ints sizes;
    std::string boxes;
  } cases[] = {
      {"4", {5}, "[0:2][2:4][4:5][5:5]"},
      {"2,2:1", {3, 4}, "[0:2, 0:2][0:2, 2:4][2:3, 0:2][2:3, 2:4]"},
      {"2,2", {7}, "[0:2][2:4][4:6][6:7]"},
      {"2,2", {2}, "[0:1][2:2][1:2][2:2]"},
      {" 2:replicate , 2 ", {4}, "[0:2][2:4][0:2][2:4]"},
      {"2:1", {4}, "[0:4][0:4]"},
      {"2", {}, "[][]"},
  };
  for (const auto& c : cases) {
    const Mesh mesh = parseMesh(c.mesh);
    std::string boxes;
    for (int64_t rank = 0; rank < mesh.ranks(); ++rank) boxes += toString(mesh.boxOf(c.sizes, rank).value());
    CHECK(boxes == c.boxes);
    CHECK(mesh.distribute(whole(c.sizes), mesh.ranks()).shards.empty());
  }
  for (const char* text : {"", "0", "-1", "2x4", "2:", "2:-1", "2,,2", "1001,1000"})
    CHECK_THROWS_AS(parseMesh(text), InputError);
}

TEST_CASE("P6: what several ranks offer is written once") {
  auto merged = [](bool prefersLowestRank) {
    std::vector<SavePlan> plans;
    for (const Box& own : {Box{{0}, {8}}, Box{{8}, {1}}})
      plans.push_back(
          planSave(Dict{{"a", whole({4})}, {"b", whole({4})}, {"c", whole({4})}, {"s", shardsOf({9}, {own})}}));
    mergePlans(plans, {prefersLowestRank});
    return textOf(plans[0]) + "| " + textOf(plans[1]);
  };
  CHECK(merged(false) == "c[0:4] s[0:8] | a[0:4] b[0:4] s[8:9] ");
  CHECK(merged(true) == "a[0:4] b[0:4] c[0:4] s[0:8] | s[8:9] ");
}

TEST_CASE("P6: empty chunks are stored, one for each offset, and never displace another") {
  std::vector<SavePlan> plans;
  for (const Box& own : {Box{{0}, {0}}, Box{{0}, {2}}, Box{{0}, {0}}, Box{{2}, {0}}, Box{{2}, {0}}})
    plans.push_back(planSave(Dict{{"w", shardsOf({2}, {own})}}));
  CHECK(mergePlans(plans).find("w")->chunks.size() == 2);
  std::string all;
  for (const SavePlan& plan : plans) all += textOf(plan) + "|";
  CHECK(all == "|w[0:2] ||w[2:2] ||");
}

TEST_CASE("P7: chunks must be in bounds, be disjoint and fill the tensor, for one rank too") {
  auto check = [](std::initializer_list<Box> boxes, const char* message) {
    CHECK_THROWS_WITH_AS(metadataOf(Dict{{"w", shardsOf({4}, boxes)}}), Contains(message), ShapeError);
  };
  check({{{2}, {3}}}, "w: the chunk [2:5] does not lie in float32[4]");
  check({{{0, 0}, {4, 1}}}, "w: the chunk [0:4, 0:1] does not lie");
  check({{{0}, {3}}, {{2}, {1}}}, "w: the chunks [0:3] and [2:3] overlap");
  check({{{0}, {3}}, {{0}, {4}}}, "w: the chunks [0:3] and [0:4] overlap");
  check({{{0}, {3}}}, "w: the chunks hold only 3 of its 4 elements");
  std::vector<SavePlan> plans = {planSave(Dict{{"w", whole({4})}}), planSave(Dict{{"w", whole({5})}})};
  CHECK_THROWS_WITH(mergePlans(plans), Contains("w: one rank has float32[4], and another float32[5]"));
}

TEST_CASE("P8: a read item is the overlap of a wanted chunk and a saved one") {
  const Metadata metadata =
      metadataOf(Dict{{"w", parseMesh("2,2:1").distribute(whole({4, 6}), 0, true)}, {"s", whole({})}});
  const LoadPlanner planner(metadata);
  auto itemsFor = [&](const Box& wanted) {
    std::set<std::string> items;
    for (const ReadItem& item : planner.plan(Dict{{"w", shardsOf({4, 6}, {{{4, 0}, {0, 6}}, wanted})}})) {
      CHECK(item.wanted == ItemId{"w", wanted.offsets});
      CHECK(item.wanted.hint == 1);
      CHECK(item.saved == ItemId{"w", metadata.find("w")->chunks[item.saved.hint].box.offsets});
      items.insert(toString(item.saved.offsets.value()) + toString(Box{item.savedOffsets, item.lengths}) +
                   toString(item.wantedOffsets));
    }
    return items;
  };
  CHECK(itemsFor({{1, 1}, {2, 2}}) == std::set<std::string>{"[0, 0][1:2, 1:3][0, 0]", "[2, 0][0:1, 1:3][1, 0]"});
  CHECK(itemsFor({{2, 3}, {2, 3}}) == std::set<std::string>{"[2, 3][0:2, 0:3][0, 0]"});
  CHECK(planner.plan(Dict{{"s", whole({})}}).size() == 1);
}

TEST_CASE("P8: the tree finds what a test of all pairs finds") {
  for (const uint64_t seed : seeds(300)) {
    CAPTURE(seed);
    Random random(seed);
    const int64_t rank = random.between(0, 3);
    auto randomBox = [&] {
      Box box;
      for (int64_t dim = 0; dim < rank; ++dim) {
        box.offsets.push_back(random.between(0, 20));
        box.sizes.push_back(random.between(0, 5));
      }
      return box;
    };
    auto meet = [&](const Box& a, const Box& b) {
      for (int64_t dim = 0; dim < rank; ++dim)
        if (std::max(a.offsets[dim], b.offsets[dim]) >=
            std::min(a.offsets[dim] + a.sizes[dim], b.offsets[dim] + b.sizes[dim]))
          return false;
      return true;
    };
    std::vector<Chunk> chunks(random.between(0, 25));
    for (Chunk& chunk : chunks) chunk.box = randomBox();
    const BoxIndex index(chunks);
    const Box wanted = randomBox();
    std::multiset<size_t> found;
    std::multiset<size_t> expected;
    bool anyOverlap = false;
    index.forEachMeeting(wanted, [&](size_t chunk) { found.insert(chunk); });
    for (size_t i = 0; i < chunks.size(); ++i) {
      if (meet(chunks[i].box, wanted)) expected.insert(i);
      for (size_t j = 0; j < i; ++j) anyOverlap |= meet(chunks[i].box, chunks[j].box);
    }
    CHECK(found == expected);
    CHECK(index.findOverlap().has_value() == anyOverlap);
  }
}

TEST_CASE("P9: planning does not test all pairs, however the chunks are cut") {
  // All pairs would be 3,600,000,000 tests for each mesh, which no run would finish.
  for (const char* mesh : {"60000", "60000:1", "250,240:1"}) {
    const Dict state = {{"w", parseMesh(mesh).distribute(whole({60000, 60000}), 0, true)}};
    const Metadata metadata = metadataOf(state);
    Tensor wanted = std::get<Tensor>(state[0].second);
    for (Shard& shard : wanted.shards) shard.isLocal = true;
    CHECK(LoadPlanner(metadata).plan(Dict{{"w", wanted}}).size() == 60000);
  }
}

TEST_CASE("P10: bytes items, and keys that are missing or unwanted") {
  const Metadata metadata = metadataOf(Dict{{"w", whole({2})}, {"step", Bytes()}, {"unwanted", whole({2})}});
  const LoadPlanner planner(metadata);
  for (const State& destination : {State(Bytes()), State(whole({3}))}) {
    const LoadPlan plan = planner.plan(Dict{{"step", destination}});
    REQUIRE(plan.size() == 1);
    CHECK((plan[0].saved == ItemId{"step"} && plan[0].lengths.empty() && plan[0].savedOffsets.empty()));
  }
  CHECK_THROWS_WITH_AS(planner.plan(Dict{{"w", Bytes()}}), Contains("w: it was saved as a tensor"), ShapeError);
  const Dict extra = {{"w", whole({2})}, {"new", whole({2})}};
  CHECK_THROWS_WITH_AS(planner.plan(extra), Contains("new: the checkpoint has no such key"), ShapeError);
  CHECK(planner.plan(extra, true).size() == 1);
}

TEST_CASE("P11: sizes must match, and what is wanted must be covered") {
  const Metadata metadata = metadataOf(Dict{{"w", shardsOf({4}, {{{0}, {3}}})}}, true);
  const LoadPlanner planner(metadata);
  CHECK_THROWS_WITH_AS(planner.plan(Dict{{"w", whole({3})}}), Contains("w: it was saved with the sizes [4]"),
                       ShapeError);
  CHECK_THROWS_WITH_AS(planner.plan(Dict{{"w", whole({4})}}), Contains("w: no saved chunk holds 1 of the 4"),
                       InputError);
  CHECK(planner.plan(Dict{{"w", shardsOf({4}, {{{1}, {2}}})}}).size() == 1);
}

TEST_CASE("P12: the nested state is rebuilt from the metadata") {
  const Metadata metadata = metadataOf(Dict{{"model", Dict{{"fc.weight", whole({2})}}},
                                            {"modelled", Bytes()},
                                            {"list", List{whole({1}), Dict{{"x", Bytes()}}, whole({3})}}});
  const State all = emptyState(metadata);
  CHECK(keysOf(all) == "model.fc.weight modelled list.0 list.1.x list.2 ");
  CHECK(std::get<Tensor>(at(at(all, "model"), "fc.weight")).info.sizes[0] == 2);
  const std::string patterns[] = {"model", "l*.2"};
  const State some = emptyState(metadata, patterns);
  CHECK(std::get<Dict>(some).size() == 2);
  const List& list = std::get<List>(at(some, "list"));
  CHECK(std::get<Bytes>(list[1]).scalar() == Bytes::Scalar());
  CHECK(std::get<Tensor>(list[2]).info.sizes[0] == 3);
}
