// Arguments and exit statuses. This is the only file that includes CLI11, which is slow to compile.

#include "commands.h"
#include "metatrace/symbolic/errors.h"

#include <CLI/CLI.hpp>

namespace metatrace::cli {
namespace {

constexpr const char* kFooter = R"(Examples:
  meta-trace dump llama.pt2 --input input_ids=batch,seq
  meta-trace check llama.pt2 --input input_ids=8,2048
  meta-trace memory llama.pt2 --input input_ids=8,2048
  meta-trace fit llama.pt2 --budget 24GiB --input input_ids=batch,4096
  meta-trace explain llama.pt2 linear_3
  meta-trace ops llama.pt2
  meta-trace annotate llama.onnx -o shaped.onnx
  meta-trace call < calls.jsonl

Exit status: 0 done, 1 the answer is no (a shape error, a mismatch, nothing fits), 2 bad usage or an unreadable file.)";

constexpr const char* kDumpFooter = R"(Examples:
  meta-trace dump llama.pt2                                  every value, in the file's symbols
  meta-trace dump llama.pt2 --input input_ids=batch,seq      the same, with names of your own
  meta-trace dump llama.pt2 --input input_ids=1,seq          batch 1, with exact strides for it
  meta-trace dump llama.pt2 --module layers.0.mlp            one module
  meta-trace dump llama.pt2 --format json > llama.json
  meta-trace dump llama.pt2 --format html > llama.html       a page to explore, with a memory timeline)";

constexpr const char* kCheckFooter = R"(Examples:
  meta-trace check llama.pt2 --input input_ids=8,2048        does it run at these sizes?
  meta-trace check llama.pt2                                 where is the file's own record wrong?

Exits with 1 on a shape error, for which it gives the nearest legal sizes, or if
the file's record differs from what is inferred.)";

constexpr const char* kMemoryFooter = R"(Examples:
  meta-trace memory llama.pt2 --input input_ids=batch,seq    formulas
  meta-trace memory llama.pt2 --input input_ids=8,2048       figures, and what fills the peak)";

constexpr const char* kFitFooter = R"(Examples:
  meta-trace fit llama.pt2 --budget 24GiB --input input_ids=batch,4096    the largest batch
  meta-trace fit llama.pt2 --budget 24GiB --input input_ids=batch,seq     the largest seq for each batch

Exits with 1 if nothing fits.)";

constexpr const char* kExplainFooter = R"(Examples:
  meta-trace explain llama.pt2 linear_3                      where this value's sizes come from
  meta-trace explain llama.pt2 seq --input input_ids=_,seq   what bounds or freezes this size
  meta-trace explain llama.pt2 'seq % 8 == 0'                which operator needs this guard
  meta-trace explain llama.pt2                               every symbol and guard)";

constexpr const char* kBuffersFooter = R"(Examples:
  meta-trace buffers llama.pt2                               alias sets and live ranges
  meta-trace buffers llama.pt2 --input input_ids=8,2048      also an offset for each in one arena)";

constexpr const char* kGuardsFooter = R"(Example:
  meta-trace guards llama.pt2 --name llama_takes > llama_guards.c)";

constexpr const char* kOpsFooter = R"(Examples:
  meta-trace ops                                             every operator that has a rule, with its schema
  meta-trace ops llama.pt2                                   the model's operators, and which are missing

Exits with 1 if a node of the model cannot be inferred.)";

constexpr const char* kAnnotateFooter = R"(Example:
  meta-trace annotate llama.onnx -o shaped.onnx

The output may be the model itself. It is replaced in one step.)";

constexpr const char* kCallFooter = R"(Example:
  echo '{"op": "aten.t.default", "args": [{"tensor": {"dtype": "float32", "sizes": ["n", 3]}}]}' | meta-trace call)";

CLI::App* addModelCommand(CLI::App& app, const char* name, const char* purpose, const char* footer,
                          ModelOptions& options, const std::vector<std::string>& formats = {"text", "json"}) {
  CLI::App* command = app.add_subcommand(name, purpose)->footer(footer);
  command->add_option("model", options.path, "A .pt2 file, an ONNX model, or a graph from graph.save")
      ->required()
      ->type_name("FILE");
  command
      ->add_option("--input", options.inputs,
                   "Fix or name an input's sizes: each is a number, a name, or _ to leave it. May be repeated")
      ->type_name("NAME=SIZES")
      ->allow_extra_args(false);
  if (!formats.empty())
    command->add_option("--format", options.format, "How to print")
        ->check(CLI::IsMember(formats))
        ->capture_default_str();
  return command;
}

CLI::App* withCounting(CLI::App* command, CountingOptions& counting) {
  command->add_flag("--subgraphs", counting.countsSubgraphs, "Also count what lives only inside subgraphs");
  command->add_flag("--cuda-rounding", counting.roundsAsCuda, "Round each storage as CUDA's caching allocator does");
  command->add_option("--device", counting.device, "Count only the tensors there")->type_name("DEVICE");
  return command;
}

int run(int argc, char** argv) {
  CLI::App app("Sizes, strides, dtypes and aliasing of a tensor program, as formulas, without running it.",
               "meta-trace");
  app.footer(kFooter)->require_subcommand(0, 1)->set_version_flag("--version", "meta-trace " METATRACE_VERSION);

  ModelOptions options;
  std::string module;
  CLI::App* dump = addModelCommand(app, "dump", "Print every value of a model, and its guards", kDumpFooter, options,
                                   {"text", "json", "dot", "mlir", "html"});
  dump->add_option("--module", module, "Only the nodes of this module and those inside it")->type_name("PATH");
  CLI::App* check =
      addModelCommand(app, "check", "Check a model at given sizes, and against its own record", kCheckFooter, options);
  CountingOptions counting;
  size_t largest = 10;
  CLI::App* memory =
      addModelCommand(app, "memory", "Weights, peak memory and FLOPs, and what fills the peak", kMemoryFooter, options);
  withCounting(memory, counting)
      ->add_option("--top", largest, "How many of the largest tensors to list")
      ->check(CLI::Range(0, 1 << 30).description(""))
      ->capture_default_str();
  std::string budget;
  CLI::App* fit = addModelCommand(app, "fit", "Find the largest sizes that fit a memory budget", kFitFooter, options);
  withCounting(fit, counting)
      ->add_option("--budget", budget, "The memory there is, such as 24GiB or 80GB")
      ->required()
      ->type_name("BYTES");
  std::string subject;
  CLI::App* explain =
      addModelCommand(app, "explain", "Say where a value, a symbol or a guard comes from", kExplainFooter, options);
  explain->add_option("subject", subject, "A value's name, a symbol or a guard");
  int64_t alignment = 64;
  CLI::App* buffers =
      addModelCommand(app, "buffers", "Aliasing, live ranges and a plan of one arena", kBuffersFooter, options);
  withCounting(buffers, counting)
      ->add_option("--alignment", alignment, "Offsets are multiples of this many bytes")
      ->capture_default_str();
  std::string function = "check_sizes";
  CLI::App* guards =
      addModelCommand(app, "guards", "Print a C function that checks input sizes", kGuardsFooter, options, {});
  guards->add_option("--name", function, "The function's name")->capture_default_str();
  CLI::App* ops =
      addModelCommand(app, "ops", "List the operators that are covered, or those of a model", kOpsFooter, options);
  CLI::Option* opsModel = ops->get_option("model")->required(false);
  ops->get_option("--input")->needs(opsModel);
  std::string output;
  CLI::App* annotate =
      app.add_subcommand("annotate", "Write the inferred shapes into an ONNX model")->footer(kAnnotateFooter);
  annotate->add_option("model", options.path, "An ONNX model")->required()->type_name("FILE");
  annotate->add_option("-o,--output", output, "Where the model goes with its shapes")->required()->type_name("FILE");
  CLI::App* call =
      app.add_subcommand("call", "Answer operator calls, one JSON line each, from standard input")->footer(kCallFooter);

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    throw InputError(std::string(error.what()) + " (see meta-trace --help)");
  }
  if (dump->parsed()) return runDump(options, module);
  if (check->parsed()) return runCheck(options);
  if (memory->parsed()) return runMemory(options, counting, largest);
  if (fit->parsed()) return runFit(options, counting, budget);
  if (explain->parsed()) return runExplain(options, subject);
  if (buffers->parsed()) return runBuffers(options, counting, alignment);
  if (guards->parsed()) return runGuards(options, function);
  if (ops->parsed()) return runOps(options, !opsModel->empty());
  if (annotate->parsed()) return runAnnotate(options.path, output);
  if (call->parsed()) return runCall();
  std::cerr << app.help();
  return BadUsage;
}

}  // namespace
}  // namespace metatrace::cli

int main(int argc, char** argv) {
  using namespace metatrace::cli;
  try {
    return run(argc, argv);
  } catch (const metatrace::ShapeError& error) {
    std::istringstream lines(error.what());
    for (std::string line; std::getline(lines, line);) writeDiagnostic(line);
    return AnswerIsNo;
  } catch (const std::bad_alloc&) {
    writeDiagnostic("meta-trace: error: out of memory");
  } catch (const std::exception& error) {
    writeDiagnostic(std::string("meta-trace: error: ") + error.what());
  }
  return BadUsage;
}
