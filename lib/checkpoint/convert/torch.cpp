#include "convert/outputs.h"
#include "data/elements.h"
#include "plan/boxes.h"
#include "subject.h"

namespace metatrace::checkpoint {
namespace {

using pickle::Kind;
using pickle::Value;

/// Builds the values of one `torch.save` file. What comes from such a file is copied as it stands, so it keeps its
/// class, strides and sharing.
class TorchValues {
public:
  TorchValues(ConversionJob& job, std::span<const Output> outputs)
      : job_(job), contents_(job.source.contents()), outputs_(outputs) {
    for (const TorchArchive& archive : contents_.archives) writer.adopt(archive);
  }

  Value flat() {
    Items items;
    for (const Output& output : outputs_)
      items.insert(items.end(), {writer.arena().string(output.entry.key), valueOf(output)});
    return writer.arena().container(Kind::Dict, items);
  }

  Value nested() {
    if (outputs_.empty() && !contents_.nest) return flat();
    if (!contents_.nest) {
      std::vector<const Path*> paths;
      for (const Output& output : outputs_) paths.push_back(&output.entry.path);
      return built(nestOf(paths));
    }
    for (const Output& output : outputs_) chosen_[contents_.metadata.indexOf(*output.source)] = &output;
    const Original root{*contents_.nest, contents_.archives[0].root(), ""};
    if (job_.options.stripPrefix.empty()) return pruned(root).value_or(dictLike({}, {}));
    Items hoisted;
    Value innermost = root.value;
    const Items others = hoist(root, wholeParts(job_.options.stripPrefix), hoisted, innermost);
    hoisted.insert(hoisted.end(), others.begin(), others.end());
    return dictLike(others.empty() ? innermost : root.value, hoisted);
  }

  TorchWriter writer;

private:
  /// Keys and values in turn.
  using Items = std::vector<Value>;

  /// A value of the source. Its own containers are kept, and so integer keys and a state dict's `_metadata`.
  struct Original {
    const Nest& nest;
    Value value;
    /// With a dot at its end, unless it is the root's.
    std::string key;
  };

  template <class Visit>
  void forEachChild(const Original& parent, const Visit& visit) {
    const Items pairs = dictionaryItems(parent.value);
    for (int64_t i = 0; i < std::ssize(parent.nest.children); ++i) {
      const Nest& child = parent.nest.children[i];
      const bool isList = parent.nest.isList();
      visit(isList ? writer.arena().integer(i) : pairs[2 * i],
            Original{child, isList ? parent.value[i] : pairs[2 * i + 1], parent.key + textOf(child.name) + "."});
    }
  }

  Value dictLike(Value original, const Items& items) {
    return isDictionary(original) ? writer.arena().withItems(original, items)
                                  : writer.arena().container(Kind::Dict, items);
  }

  std::optional<Value> pruned(const Original& source) {
    const size_t item = source.nest.item;
    if (item != Nest::kNoItem) return chosen_.contains(item) ? std::optional(valueOf(*chosen_[item])) : std::nullopt;
    if (source.nest.children.empty())
      return isChosen(job_.options, source.key.substr(0, source.key.size() - 1)) ? std::optional(source.value)
                                                                                 : std::nullopt;
    Items items;
    bool keepsAny = false;
    forEachChild(source, [&](Value name, const Original& child) {
      const std::optional<Value> kept = pruned(child);
      keepsAny |= kept.has_value();
      if (kept && !source.nest.isList()) items.push_back(name);
      if (kept || source.nest.isList()) items.push_back(kept.value_or(Value()));
    });
    return keepsAny ? std::optional(writer.arena().withItems(source.value, items)) : std::nullopt;
  }

  /// Moves what lies under the prefix to `hoisted`, and returns the rest. `innermost` becomes the container that it was
  /// in.
  Items hoist(const Original& parent, const std::string& prefix, Items& hoisted, Value& innermost) {
    Items others;
    forEachChild(parent, [&](Value name, const Original& child) {
      if (prefix.starts_with(child.key) && !child.nest.children.empty()) {
        if (const Items rest = hoist(child, prefix, hoisted, innermost); !rest.empty())
          others.insert(others.end(), {name, dictLike(child.value, rest)});
        return;
      }
      const std::optional<Value> kept = pruned(child);
      if (!kept) return;
      if (!child.key.starts_with(prefix) || child.key == prefix)
        return void(others.insert(others.end(), {name, *kept}));
      if (parent.key != prefix)
        name = writer.arena().string(textOf(child.nest.name).substr(prefix.size() - parent.key.size()));
      hoisted.insert(hoisted.end(), {name, *kept});
      innermost = parent.value;
    });
    return others;
  }

  Value built(const Nest& nest) {
    if (nest.item != Nest::kNoItem) return valueOf(outputs_[nest.item]);
    std::vector<Value> items;
    for (const Nest& child : nest.children) {
      if (!nest.isList()) items.push_back(writer.arena().string(textOf(child.name)));
      items.push_back(built(child));
    }
    return items.empty() ? Value() : writer.arena().container(nest.isList() ? Kind::List : Kind::Dict, items);
  }

  Value valueOf(const Output& output) {
    const std::optional<TensorInfo>& tensor = output.entry.tensor;
    const Held* held = contents_.heldOf(*output.source);
    const SavedTensor* saved = held && held->saved && held->saved->stored.storage ? &*held->saved : nullptr;
    // A shard's size counts a view's own elements, so it must not take its whole storage along.
    const bool isCutOut = saved && job_.options.shardBytes &&
                          static_cast<int64_t>(saved->stored.storage->size()) > output.source->bytes();
    if (held && held->archive && !isCutOut) {
      if (tensor && saved && (saved->stored.dtype != tensor->dtype || saved->stored.isBigEndian))
        writer.replace(saved->core, castWithStorage(*saved, tensor->dtype));
      return held->value;
    }
    if (tensor)
      return writer.contiguousTensor(tensor->dtype, tensor->sizes, job_.elementsOf(output, Box::whole(tensor->sizes)));
    const SavedValue& value = items_.emplace_back(contents_.openValue(*output.source));
    if (!value.archive)
      throw NamedError(output.source->key + ": a planner stored it as bytes of its own, which torch.save cannot hold");
    writer.adopt(*value.archive);
    return value.value;
  }

  /// Casting the whole storage keeps its views on one.
  Value castWithStorage(const SavedTensor& saved, DType dtype) {
    const StoredTensor& stored = saved.stored;
    Value& storage = castStorages_[{stored.storage.get(), stored.dtype}];
    if (storage.is(Kind::None)) {
      const auto count = static_cast<int64_t>(stored.storage->size() / itemSize(stored.dtype));
      const StoredTensor all{stored.storage, stored.dtype, {count}, {1}, 0, false, false, stored.isBigEndian};
      auto produce = [all, dtype](const Sink& sink) {
        std::string slab;
        forEachSlab(Box::whole(all.sizes), 1 << 18, [&](const Box& part) {
          slab.resize(part.volume() * itemSize(dtype));
          readRegion(all, part.offsets, {slab.data(), dtype, part.sizes, {1}});
          sink(slab);
        });
      };
      storage = writer.storage(dtype, contiguousBytes({count}, dtype), produce, toString(saved.device));
    }
    StoredTensor layout = stored;
    layout.dtype = dtype;
    return writer.tensor(storage, layout, saved.requiresGrad && !saved.isParameter);
  }

  ConversionJob& job_;
  const Contents& contents_;
  std::span<const Output> outputs_;
  std::map<size_t, const Output*> chosen_;
  std::deque<SavedValue> items_;
  std::map<std::pair<const CheckedBytes*, DType>, Value> castStorages_;
};

}  // namespace

void writeTorch(ConversionJob& job, std::span<const Output> outputs, bool isShard, const Sink& sink) {
  TorchValues values(job, outputs);
  const Value root = isShard ? values.flat() : values.nested();
  // A storage that is copied as it stands names no file when it fails.
  const Contents& contents = job.source.contents();
  aboutFile(contents.archives.size() == 1 ? contents.folder + contents.metadata.files[0] : contents.folder,
            [&] { values.writer.write(root, sink); });
}

}  // namespace metatrace::checkpoint
