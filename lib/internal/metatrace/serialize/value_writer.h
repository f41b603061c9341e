#pragma once

#include "metatrace/formats/json_writer.h"
#include "metatrace/ops/arg.h"
#include "metatrace/symbolic/printer.h"

namespace metatrace {

/// Gives storages the small numbers that output shows, in order of first appearance.
class StorageNumbers {
public:
  StorageNumbers();
  StorageNumbers(const StorageNumbers&) = delete;
  StorageNumbers& operator=(const StorageNumbers&) = delete;
  ~StorageNumbers();

  /// Fixes a storage's number. Later ones are higher.
  void assign(const Storage* storage, int64_t number);
  int64_t operator()(const Storage* storage);

private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Writes formulas, tensors and literal arguments in the encoding of `docs/formats.md`.
class ValueWriter {
public:
  explicit ValueWriter(JsonWriter& json) : json_(json) {}
  /// A formula that is longer than the limit is written as a name.
  ValueWriter(JsonWriter& json, size_t longestInline) : json_(json), printer_(longestInline) {}

  StorageNumbers& storages() { return storages_; }
  Printer& printer() { return printer_; }

  /// A literal, or a string that holds a Python expression.
  void formula(SymInt value) {
    if (value.isInline())
      json_.integer(value.inlineValue());
    else
      formula(SymScalar(value));
  }
  void formula(const SymScalar& value);
  /// Always a string, even for a constant.
  void condition(SymBool value);
  void tensor(const MetaTensor& tensor);
  void container(const Container& container);
  /// Leaves the object open for more fields.
  void openTensor(const TensorMeta& meta, Device device, std::optional<int64_t> storage);
  /// Anything but a reference to a graph's value or subgraph.
  void argument(const Arg& arg);

  bool hasDefinitions() const { return !printer_.definitions().empty(); }
  /// The object that names long subexpressions. Write it last.
  void definitions();
  /// The object of the environment's symbols and their declared ranges.
  void symbols(const ShapeEnv& env);

private:
  void dims(const Dims& dims);

  JsonWriter& json_;
  Printer printer_;
  StorageNumbers storages_;
};

}  // namespace metatrace
