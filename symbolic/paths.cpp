#include "metatrace/symbolic/paths.h"

#include "context.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/ScopeExit.h>

namespace metatrace {

bool detail::Path::choose(const ShapeEnv& env, SymBool condition, bool usual) {
  SymBool soFar = true;
  for (const Path* path = this; path; path = path->outer) {
    for (const SymBool choice : path->choices) {
      if (choice.isSameAs(condition) || choice.isSameAs(!condition)) return choice.isSameAs(condition);
      soFar &= choice;
    }
  }
  if (!soFar.isConstant() && env.prove(soFar) != Truth::False) {
    const FactScope scope(env, soFar);
    if (const Truth truth = env.prove(condition); truth != Truth::Unknown) return truth == Truth::True;
  }
  choices.push_back(usual ? condition : !condition);
  return usual;
}

void forEachPath(ShapeEnv& env, llvm::function_ref<void()> run,
                 llvm::function_ref<void(SymBool, const std::optional<std::string>&)> done) {
  detail::Context& context = env.context();
  std::vector<detail::Path> pending{{{}, context.path}};
  for (size_t count = 0; count < pending.size(); ++count) {
    detail::Path path = std::move(pending[count]);
    const size_t given = path.choices.size();
    std::optional<std::string> failure;
    try {
      if (count >= kMostPaths) throw Unsupported("too many sizes decide its steps");
      const FactScope scope(env, true);
      const auto restore =
          llvm::make_scope_exit([&, outer = std::exchange(context.path, &path)] { context.path = outer; });
      run();
    } catch (const Error& error) {
      failure = error.what();
    }
    SymBool condition = true;
    for (size_t i = 0; i < path.choices.size(); ++i) {
      if (i >= given && env.prove(condition & !path.choices[i]) != Truth::False) {
        detail::Path& other = pending.emplace_back(path);
        other.choices.resize(i + 1);
        other.choices[i] = !path.choices[i];
      }
      condition &= path.choices[i];
    }
    done(condition, failure);
  }
}

}  // namespace metatrace
