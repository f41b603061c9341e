// Times reading a checkpoint's metadata and planning each rank's load. Prints the seconds and the number of read items.
//
//     time_planning CHECKPOINT MESH

#include "metatrace/checkpoint/reader.h"

#include <fmt/core.h>

#include <chrono>

using namespace metatrace::checkpoint;

static size_t planEveryRank(const std::string& path, const Mesh& mesh) {
  const Checkpoint opened(path);
  const Dict whole = std::get<Dict>(emptyState(opened.metadata()));
  size_t items = 0;
  for (int64_t rank = 0; rank < mesh.ranks(); ++rank) {
    Dict own;
    for (const auto& [key, value] : whole) own.emplace_back(key, mesh.distribute(std::get<Tensor>(value), rank));
    items += opened.planner().plan(std::move(own)).size();
  }
  return items;
}

int main(int argc, char** argv) try {
  if (argc != 3) throw std::invalid_argument("usage: time_planning CHECKPOINT MESH");
  const auto start = std::chrono::steady_clock::now();
  const size_t items = planEveryRank(argv[1], parseMesh(argv[2]));
  fmt::print("{} {}\n", std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count(), items);
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 2;
}
