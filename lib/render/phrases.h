#pragma once

// The small pieces that the reports share. Users' text comes out as it is, unless a function says otherwise.

#include "metatrace/graph/propagate.h"
#include "metatrace/render/terminal.h"
#include "metatrace/serialize/value_writer.h"

namespace metatrace {

/// `1.50 GiB`.
std::string readableBytes(int64_t bytes);
/// `2.31 TFLOP`.
std::string readableFlops(int64_t flops);

/// `1 file`, `2 files`.
std::string counted(uint64_t count, std::string_view noun);

inline std::string_view labelOf(const Node& node) { return node.name.empty() ? node.op : node.name; }
/// ` in layers.0 at model.py:88`, with as much as is known.
std::string placeOf(const Location& location);
/// `float32[s0, 3]`, a number's formula, or `unknown`.
std::string typeOf(const Inferred& value, Printer& printer);

/// A title over its lines and a blank line, or nothing if there are none.
std::string section(std::string_view title, const std::string& lines);
/// An indented, printable line for each item.
std::string linesOf(std::span<const std::string> items);
std::string definitionLines(const Printer& printer);
/// Printable rows in aligned columns. Each letter of `alignment` is `<` or `>`.
std::string table(const std::vector<std::vector<std::string>>& rows, std::string_view alignment);
/// Ends the text with one newline.
void finishText(std::string text, const Sink& sink);

/// The fields `module` and `source`, each after a comma.
void writeLocation(JsonWriter& json, const Location& location);
/// An object with the node's `name`, `op`, `module` and `source`, or null for kNoId.
void writeNode(JsonWriter& json, const Graph& graph, NodeId id);
void writeStrings(JsonWriter& json, std::span<const std::string> texts);
/// An object with each size under its name.
void writeSizes(JsonWriter& json, std::span<const std::string> names, std::span<const int64_t> sizes);
/// The fields `symbols`, `guards` and `layout_guards`, each after a comma.
void writeConditions(const Inference& inference, JsonWriter& json, ValueWriter& values);
inline std::string_view jsonOf(bool truth) { return truth ? "true" : "false"; }

}  // namespace metatrace
