// One offline page: the files in `page/`, around the JSON of `dump`, `buffers` and `memory`.

#include "metatrace/render/reports.h"
#include "page_files.h"
#include "selection.h"

#include <fmt/core.h>

namespace metatrace {

void dumpHtml(const Inference& inference, const DumpOptions& options, const Sink& sink) {
  selectNodes(*inference.graph, options);
  const MemoryReport report{estimateMemory(inference), countFlops(inference), 0};
  std::string page(page::kHead);
  page += fmt::format("<style>\n{}</style>\n{}", page::kStyle, page::kBody);

  // JSON has `<` only inside strings, where its escape can end no element.
  const Sink embed = [&](std::string_view json) {
    for (const char c : json) c == '<' ? page += "\\u003c" : page += c;
  };
  auto data = [&](std::string_view id, const auto& write) {
    page += fmt::format(R"(<script type="application/json" id="{}-data">)", id);
    write();
    page += "</script>\n";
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
    json.raw("}}").flush();
  });
  sink(page + fmt::format("<script>\n{}{}{}{}</script>\n", page::kFormulas, page::kTimeline, page::kTree, page::kPage));
}

}  // namespace metatrace
