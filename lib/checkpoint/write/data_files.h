#pragma once

#include "metatrace/checkpoint/writer.h"
#include "metatrace/formats/output_file.h"

namespace metatrace::checkpoint {

/// The positions of the items of each file. Bytes items are dealt in turn, and then tensors go, largest first, to the
/// file that is lightest.
std::vector<std::vector<size_t>> splitIntoFiles(std::span<const WriteItem> items, const WriteOptions& options);

/// Writes those items one after another, bytes items first, and fills in their results, but for the file's name.
void writeItems(OutputFile& file, std::span<const size_t> positions, std::span<const WriteItem> items,
                const std::function<ItemData(size_t)>& dataOf, const WriteOptions& options,
                std::span<WriteResult> results);

}  // namespace metatrace::checkpoint
