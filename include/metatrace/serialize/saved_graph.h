#pragma once

// A whole Graph as a JSON file, which `docs/saved-graphs.md` describes. Every later release reads what this one writes.

#include "metatrace/graph/graph.h"

namespace metatrace {

/// The file's text. The graph is only read. Any `sizes` take the place of `Graph::defaultSizes`, so what is read back
/// propagates as `graph` does at those sizes. Throws InputError if the graph is not well formed.
std::string savedGraphText(const Graph& graph, std::span<const InputSizes> sizes = {});

/// Writes that text to a file, which `loadModel` reads. Throws InputError, with one sentence that starts with the
/// path, if that fails. An existing file is then as it was, and no other is left.
void saveGraph(const Graph& graph, const std::string& path, std::span<const InputSizes> sizes = {});

/// Whether the bytes open a JSON object.
bool startsLikeSavedGraph(std::string_view bytes);

/// The graph does not point into the bytes. A node whose operator `rules` lacks has no rule, so its records stand in.
/// Throws InputError, with one sentence, if the text is damaged, is other JSON, or is of a newer version.
std::shared_ptr<const Graph> readSavedGraph(std::string_view bytes, const RuleTable& rules = RuleTable::builtin());

}  // namespace metatrace
