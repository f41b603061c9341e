// One offline page: the files in `page/`, around the JSON of `dump`, `buffers` and `memory`.

#include "metatrace/formats/json_writer.h"
#include "metatrace/render/reports.h"
#include "page_files.h"
#include "selection.h"

#include <fmt/core.h>

#include <utility>

namespace metatrace {

void dumpHtml(const Inference& inference, const DumpOptions& options, const Sink& sink) {
  selectNodes(*inference.graph, options);
  const MemoryReport report{estimateMemory(inference), countFlops(inference), 0};
  // Nothing reaches the sink before all is known to succeed.
  std::vector<std::string> parts{fmt::format("{}<style>\n{}</style>\n{}", page::kHead, page::kStyle, page::kBody)};

  // JSON has `<` only inside strings, where its escape can end no element.
  const Sink embed = [&](std::string_view json) {
    std::string& part = parts.emplace_back();
    part.reserve(json.size());
    for (const char c : json) c == '<' ? part += "\\u003c" : part += c;
  };
  auto data = [&](std::string_view id, const auto& write) {
    parts.push_back(fmt::format(R"(<script type="application/json" id="{}-data">)", id));
    write();
    parts.emplace_back("</script>\n");
  };
  data("dump", [&] { dumpJson(inference, {}, embed); });
  data("buffers", [&] { reportBuffersJson(inference, {report.memory.liveness, {}, std::nullopt}, embed); });
  data("memory", [&] { reportMemoryJson(inference, report, embed); });
  data("page", [&] {
    JsonWriter json(embed);
    json.raw(R"({"title":)").string(options.title).raw(R"(,"module":)").string(options.module).raw(R"(,"examples":{)");
    json.join(inference.env.symbols(), [&](const Symbol& symbol) {
      json.string(symbol.name).raw(":");
      symbol.isUnbacked ? json.raw("null") : json.integer(inference.env.example(symbol.value));
    });
    // A subgraph's steps come before that of the top-level node that holds it.
    json.raw(R"(},"step_ends":[)");
    const std::vector<NodeId>& steps = report.memory.liveness.steps;
    size_t end = 0;
    json.join(inference.graph->top().calls, [&](NodeId id) {
      while (steps[end] != id) ++end;
      while (end < steps.size() && steps[end] == id) ++end;
      json.integer(static_cast<int64_t>(end));
    });
    json.raw("]}").flush();
  });
  for (std::string& part : parts) sink(std::exchange(part, {}));
  sink(fmt::format("<script>\n{}{}{}{}</script>\n", page::kFormulas, page::kTimeline, page::kTree, page::kPage));
}

}  // namespace metatrace
