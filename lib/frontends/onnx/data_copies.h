#pragma once

#include "onnx/external_data.h"

namespace metatrace::onnx {

/// Puts a model's external data where a copy of the model finds it. `onnx.load` and ONNX Runtime take only files inside
/// the copy's folder, and no links. No file that is there is changed. Each method throws InputError.
class DataCopies {
public:
  /// Refuses an output that is one of the data files, or would stand in the place of one.
  DataCopies(std::string modelPath, const std::string& outputPath, Locations locations);
  DataCopies(const DataCopies&) = delete;
  DataCopies& operator=(const DataCopies&) = delete;
  /// Removes what was made, unless it is kept.
  ~DataCopies();

  /// A file keeps its location if that is free or holds the same bytes, and is otherwise named after the output.
  /// Returns null if all keep theirs. There is a warning for each that the model itself lacks.
  const Locations* make(std::vector<std::string>& warnings);
  void keep() { made_.clear(); }

private:
  /// The location that the copy is to name.
  std::string place(const std::string& location, std::vector<std::string>& warnings);
  /// False if something else is there, or on the way there.
  bool tryToPlace(const std::filesystem::path& source, const std::filesystem::path& target);
  std::filesystem::path targetOf(const std::string& location) const;

  std::string modelPath_;
  /// Real paths. The first is empty for a model in memory.
  std::filesystem::path modelFolder_, folder_, output_;
  Locations locations_;
  size_t namesTried_ = 0;
  std::vector<std::filesystem::path> made_;
};

}  // namespace metatrace::onnx
