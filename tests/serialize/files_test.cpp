#include "metatrace/frontends/model.h"
#include "metatrace/graph/record_check.h"
#include "metatrace/serialize/saved_graph.h"
#include "serialize/graphs.h"

#include <doctest/doctest.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>
#include <filesystem>
#include <fstream>

using namespace metatrace;
using namespace metatrace::test;
namespace fs = std::filesystem;

namespace {

struct Folder {
  Folder() { REQUIRE(::mkdtemp(path.data())); }
  ~Folder() {
    std::error_code ignored;
    fs::remove_all(path, ignored);
  }

  auto entries() const { return std::distance(fs::directory_iterator(path), {}); }
  std::string refusalToSave(const std::string& target) const {
    return refusalOf([&] { saveGraph(*graph, target); });
  }

  std::string path = fs::temp_directory_path() / "metatrace-XXXXXX";
  GraphPointer graph = graphWithEverything();
};

std::string contentOf(const std::string& path) {
  std::ifstream file(path);
  return {std::istreambuf_iterator<char>(file), {}};
}

}  // namespace

TEST_CASE_FIXTURE(Folder, "a file is known by its content") {
  saveGraph(*graph, path + "/model.pt2");
  CHECK(everyReport(loadModel(path + "/model.pt2")) == everyReport(graph));
  fs::copy_file("examples/tiny_transformer.pt2", path + "/model.json");
  CHECK(loadModel(path + "/model.json")->findValue("tokens"));
  CHECK(entries() == 2);
}

TEST_CASE_FIXTURE(Folder, "saving over a link replaces it, with the permissions of its file") {
  std::ofstream(path + "/old") << "old";
  fs::permissions(path + "/old", fs::perms::owner_all);
  fs::create_symlink("old", path + "/link");
  saveGraph(*graph, path + "/link");
  CHECK(contentOf(path + "/old") == "old");
  CHECK(contentOf(path + "/link") == savedGraphText(*graph));
  CHECK(fs::symlink_status(path + "/link").permissions() == fs::perms::owner_all);
}

TEST_CASE_FIXTURE(Folder, "a place that cannot take a file") {
  CHECK(refusalToSave(path + "/a/b") == path + "/a/b: it cannot be written: there is no folder " + path + "/a");
  CHECK(refusalToSave(path) == path + ": it cannot be written: it is a folder");
  CHECK(refusalToSave("") == ": it cannot be written: that is not a file name");
  CHECK(entries() == 0);
  REQUIRE(::mkfifo((path + "/pipe").c_str(), 0600) == 0);
  CHECK(refusalToSave(path + "/pipe").ends_with("it is not a regular file"));
  CHECK(fs::is_fifo(path + "/pipe"));
}

TEST_CASE_FIXTURE(Folder, "a write that fails halfway leaves the old file") {
  std::ofstream(path + "/old") << "old";
  rlimit usual = {};
  REQUIRE(::getrlimit(RLIMIT_FSIZE, &usual) == 0);
  const rlimit small{1000, usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  REQUIRE(::setrlimit(RLIMIT_FSIZE, &small) == 0);
  const std::string overwriting = refusalToSave(path + "/old");
  const std::string creating = refusalToSave(path + "/new");
  ::setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);

  CHECK(overwriting == path + "/old: it cannot be written: File too large");
  CHECK(creating == path + "/new: it cannot be written: File too large");
  CHECK(contentOf(path + "/old") == "old");
  CHECK(entries() == 1);
}

TEST_CASE("version 4 says that an early PyTorch exported the graph") {
  // Version 4 says only that it was before 2.9.
  for (const auto& [path, release] :
       {std::pair("tests/serialize/version-4.json", "2.8"), std::pair("tests/eager/older/2.6.pt2", "2.6")}) {
    const auto graph = readSavedGraph(savedGraphText(*loadModel(path)));
    CHECK(!graph->hasRecordedOffsets);
    CHECK(toString(graph->target.torch) == release);
    const Inference inference = propagate(graph);
    CHECK(inference["b_shift"].tensor()->offset().isSameAs(12));
    CHECK(compareWithRecords(inference).empty());
  }
}

TEST_CASE("the writer writes what the stored file of its version holds") {
  CHECK(savedGraphText(*loadModel("tests/serialize/version-5.json")) == contentOf("tests/serialize/version-5.json"));
}

TEST_CASE("an older file loses nothing when it is saved in the current version") {
  const InputSizes sizes[] = {parseInputSizes("x=rows,_")};
  CHECK(savedGraphText(*graphWithEverything(/*fitsVersion1=*/true), sizes) ==
        savedGraphText(*loadModel("tests/serialize/version-1.json")));
  for (const char version : {'1', '2', '3', '4'}) {
    const auto old = loadModel(std::string("tests/serialize/version-") + version + ".json");
    const std::string text = savedGraphText(*old);
    CHECK(text.starts_with(R"({"format":"meta-trace graph","version":5)"));
    const auto again = readSavedGraph(text, RuleTable::builtin());
    CHECK(savedGraphText(*again) == text);
    CHECK((again->target == old->target && again->pickedFor == old->pickedFor));
    CHECK(again->hasRecordedOffsets == old->hasRecordedOffsets);
  }
}

TEST_CASE("a file's preconditions and lifetimes become nodes") {
  const auto graph = loadModel("tests/serialize/version-1.json");
  std::string order;
  for (const NodeId id : graph->top().nodes) {
    const Node& node = graph->nodes[id];
    if (node.isCall()) order += std::string(node.name);
    if (node.kind == Node::Kind::Drop) order += "drop " + std::string(graph->values[node.args[0].value()].name);
    if (node.kind == Node::Kind::Check) order += "check " + node.origin().reason;
    if (node.cause != kNoId) order += " for " + std::string(graph->nodes[node.cause].name);
    order += "; ";
  }
  CHECK(order == "check the model's own branch; linear; item; drop linear; check later for item; nonzero; zeros; "
                 "chosen; region; the_opaque_node; ");
}

TEST_CASE("version 5 keeps phases, streams, autocast and data bindings") {
  const auto graph = loadModel("tests/serialize/version-5.json");
  auto makerOf = [&](const char* name) { return graph->nodes[graph->values[*graph->findValue(name)].definition]; };
  CHECK(makerOf("chosen").phase == Phase::Forward);
  CHECK(makerOf("chosen").stream == 0);
  CHECK(makerOf("region").phase == Phase::Backward);
  CHECK(makerOf("region").stream == 3);
  CHECK((makerOf("region").cpuAutocast == DType::BFloat16));
  CHECK((makerOf("region").cudaAutocast == DType::Float16));
  REQUIRE(graph->dataBindings.size() == 2);
  for (const DataBinding& binding : graph->dataBindings) CHECK(binding.value == graph->findValue("nonzero"));
}
