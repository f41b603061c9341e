#pragma once

// Meta and fake tensors, with their storages and environments.

#include "codec/wire.h"
#include "metatrace/convert/fake_tensor.h"
#include "metatrace/symbolic/printer.h"

#include <map>

namespace metatrace::sharing {

class MetaWriter {
public:
  explicit MetaWriter(WireWriter& out) : out_(out) {}

  void tensor(const MetaTensor& tensor);
  void fake(const FakeTensor& fake);

private:
  struct Formulas {
    Printer printer;
    size_t definitionsWritten = 0;
  };

  void env(const ShapeEnv& env);
  void formula(const ShapeEnv& env, const SymScalar& value);
  void guards(const ShapeEnv& env, const std::vector<Guard>& list);

  WireWriter& out_;
  Numbering envs_;
  Numbering storages_;
  Numbering tensors_;
  Numbering fakes_;
  std::map<const void*, Formulas> formulas_;
};

class MetaReader {
public:
  explicit MetaReader(WireReader& in) : in_(in) {}

  MetaTensor tensor();
  std::shared_ptr<const FakeTensor> fake();

private:
  struct Scope {
    ShapeEnv env;
    std::map<std::string, SymScalar, std::less<>> names;
  };

  std::shared_ptr<Scope> scope();
  SymScalar formula(Scope& scope);

  WireReader& in_;
  Numbered<std::shared_ptr<Scope>> scopes_;
  Numbered<std::shared_ptr<Storage>> storages_;
  Numbered<MetaTensor> tensors_;
  Numbered<std::shared_ptr<const FakeTensor>> fakes_;
};

}  // namespace metatrace::sharing
