#include "codec/meta.h"

#include "metatrace/symbolic/parser.h"

namespace metatrace::sharing {

void MetaWriter::formula(const ShapeEnv& env, const SymScalar& value) {
  Formulas& formulas = formulas_[&env.context()];
  const std::string_view text = formulas.printer.print(value);
  const std::vector<Printer::Definition>& definitions = formulas.printer.definitions();
  out_.count(definitions.size() - formulas.definitionsWritten);
  for (; formulas.definitionsWritten < definitions.size(); ++formulas.definitionsWritten) {
    out_.text(definitions[formulas.definitionsWritten].name);
    out_.text(definitions[formulas.definitionsWritten].text);
  }
  out_.text(text);
}

SymScalar MetaReader::formula(Scope& scope) {
  auto parse = [&] {
    return parseExpression(in_.text(), [&](std::string_view name) {
      const auto found = scope.names.find(name);
      if (found == scope.names.end()) refuseMessage("a formula has an unknown name");
      return found->second;
    });
  };
  for (size_t count = in_.count(); count > 0; --count) {
    const std::string name(in_.text());
    scope.names.insert_or_assign(name, parse());
  }
  return parse();
}

void MetaWriter::guards(const ShapeEnv& env, const std::vector<Guard>& list) {
  out_.count(list.size());
  for (const Guard& guard : list) {
    formula(env, guard.condition);
    out_.text(guard.origin.reason);
  }
}

void MetaWriter::env(const ShapeEnv& env) {
  if (!envs_.mention(&env.context(), out_)) return;
  out_.count(env.symbols().size());
  for (const Symbol& symbol : env.symbols()) {
    out_.text(symbol.name);
    for (const std::optional<int64_t> number : {symbol.range.min, symbol.range.max, symbol.example})
      out_.optional(number);
    out_.text(symbol.origin.reason);
    out_.put(symbol.isUnbacked, symbol.isFloat);
  }
  guards(env, env.facts());
  guards(env, env.recordedGuards());
  guards(env, env.layoutGuards());
}

std::shared_ptr<MetaReader::Scope> MetaReader::scope() {
  return scopes_.mentioned(in_, [&] {
    auto scope = std::make_shared<Scope>();
    ShapeEnv& env = scope->env;
    for (size_t count = in_.count(); count > 0; --count) {
      const std::string name(in_.text());
      const Range range{in_.optional(), in_.optional()};
      const std::optional<int64_t> example = in_.optional();
      const std::string reason(in_.text());
      const bool isUnbacked = in_.flag();
      scope->names.insert_or_assign(name, in_.flag()   ? SymScalar(env.newUnbackedFloat(reason))
                                          : isUnbacked ? env.newUnbacked(range, reason, name)
                                                       : env.newSymbol(name, range, example, {.reason = reason}));
    }
    for (const auto record : {&ShapeEnv::assume, &ShapeEnv::require, &ShapeEnv::limitLayout})
      for (size_t count = in_.count(); count > 0; --count) {
        const SymBool condition = asBool(formula(*scope));
        (env.*record)(condition, in_.text());
      }
    return scope;
  });
}

void MetaWriter::tensor(const MetaTensor& tensor) {
  if (!tensor) throw InputError("a null tensor cannot be sent");
  if (!tensors_.mention(tensor.identity(), out_)) return;
  const Storage& storage = *tensor.storage();
  env(storage.env());
  if (storages_.mention(&storage, out_)) {
    out_.device(storage.device());
    formula(storage.env(), storage.nbytes());
    out_.put(storage.mayHideZeroStride());
  }
  const TensorMeta& meta = tensor.meta();
  out_.put(meta.dtype, meta.isConj, meta.isNeg, meta.requiresGrad, meta.isWrappedNumber);
  out_.count(meta.sizes.size());
  for (const Dims* dims : {&meta.sizes, &meta.strides})
    for (const SymInt value : *dims) formula(storage.env(), value);
  formula(storage.env(), meta.offset);
  formula(storage.env(), meta.hasExactUnitStrides);
  out_.put(static_cast<bool>(tensor.base()));
  if (tensor.base()) this->tensor(tensor.base());
}

MetaTensor MetaReader::tensor() {
  return tensors_.mentioned(in_, [&] {
    const std::shared_ptr<Scope> names = scope();
    auto size = [&] {
      const SymInt value = asInt(formula(*names));
      if ((value < 0).isTrue()) refuseMessage("a size, a stride or an offset is negative");
      return value;
    };
    const std::shared_ptr<Storage> storage = storages_.mentioned(in_, [&] {
      const Device device = in_.device();
      auto made = std::make_shared<Storage>(names->env, device, size());
      if (in_.flag()) made->noteZeroStride();
      return made;
    });
    if (!storage->env().isSameAs(names->env)) refuseMessage("a tensor and its storage have different symbols");
    TensorMeta meta{.dtype = in_.dtype(),
                    .isConj = in_.flag(),
                    .isNeg = in_.flag(),
                    .requiresGrad = in_.flag(),
                    .isWrappedNumber = in_.flag()};
    const size_t rank = in_.count(kHighestRank);
    while (meta.sizes.size() < rank) meta.sizes.push_back(size());
    // An array of NumPy may run backwards.
    while (meta.strides.size() < rank) meta.strides.push_back(asInt(formula(*names)));
    meta.offset = size();
    meta.hasExactUnitStrides = asBool(formula(*names));
    const MetaTensor base = in_.flag() ? tensor() : MetaTensor();
    if (base && base.base()) refuseMessage("the base of a view is a view");
    return MetaTensor(std::move(meta), storage, base);
  });
}

void MetaWriter::fake(const FakeTensor& fake) {
  if (!fakes_.mention(&fake, out_)) return;
  tensor(fake);
  const TensorTraits& traits = fake.traits;
  const SparseTraits& sparse = traits.sparse;
  out_.put(traits.layout, traits.isLeaf, traits.isInference, traits.isParameter, traits.isBuffer, traits.isPersistent,
           traits.isReadOnly, traits.isCopy, traits.viewKind);
  out_.put(sparse.sparseDims, sparse.denseDims, sparse.isCoalesced, sparse.blockSize, sparse.indexDtype);
  out_.put(traits.ragged, fake.isSharingInferred, fake.viewOf != nullptr);
  if (fake.viewOf) this->fake(*fake.viewOf);
  out_.count(fake.inner.size());
  for (const FakeTensor::Inner& inner : fake.inner) {
    out_.text(inner.name);
    this->fake(*inner.tensor);
  }
}

std::shared_ptr<const FakeTensor> MetaReader::fake() {
  return fakes_.mentioned(in_, [&] {
    auto made = std::make_shared<FakeTensor>(FakeTensor{tensor()});
    made->traits = {
        in_.upTo(Layout::Jagged),
        in_.flag(),
        in_.flag(),
        in_.flag(),
        in_.flag(),
        in_.flag(),
        in_.flag(),
        in_.flag(),
        in_.upTo(ViewKind::Inference),
        {in_.get<int64_t>(), in_.get<int64_t>(), in_.flag(), in_.get<std::array<int64_t, 2>>(), in_.dtype()},
        in_.get<RaggedSize>()};
    made->isSharingInferred = in_.flag();
    if (in_.flag()) made->viewOf = fake();
    for (size_t count = in_.count(); count > 0; --count) made->inner.push_back({std::string(in_.text()), fake()});
    return made;
  });
}

}  // namespace metatrace::sharing
