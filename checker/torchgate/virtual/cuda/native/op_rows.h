// Adds an op's call to the trace. Python describes each distinct call once, from its real arguments.
#pragma once
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/ScopeExit.h>

#include <string_view>

#include "trace.h"

// Set by Python: it differs whenever the settings for TF32 do.
extern "C" {
int64_t gpu_precision;
}

namespace op_rows {

using places::mix;
using Values = c10::ArrayRef<c10::IValue>;
using Tensors = c10::SmallVector<const at::Tensor *, 8>;

// Python's data is compared by value up to so many bytes.
constexpr size_t MOST_COMPARED = 1 << 19;

// By a hash of the op and its arguments' shapes. `trace::lock` guards these.
inline auto &calls = *new std::unordered_map<uint64_t, int64_t>;
inline int64_t ops_with_kernels;

inline c10::IValue as_list(Values values) {
  c10::impl::GenericList list(c10::AnyType::get());
  for (const c10::IValue &value : values) {
    // torch can give Python such a number only from the host.
    bool is_number = value.isTensor() && value.toTensor().unsafeGetTensorImpl()->is_wrapped_number();
    list.push_back(is_number && value.toTensor().is_cuda() ? value.toTensor().view(c10::IntArrayRef()) : value);
  }
  return list;
}

inline c10::IValue ask_python(const char *question, const c10::FunctionSchema &schema, Values arguments,
                              Values results, int caller) {
  c10::Stack stack{schema.name(), schema.overload_name(), as_list(arguments), as_list(results), caller};
  c10::Dispatcher::singleton().findSchemaOrThrow(question, "").redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &stack);
  return stack.back();
}

// Python gets copies without autograd, since a result that it has seen can no longer become a
// subclass, as in `nn.Parameter(x)`. A tensor that comes twice has one copy.
struct Copies : std::unordered_map<const void *, at::Tensor> {
  c10::IValue of(const c10::IValue &value) {
    if (value.isList()) return as_list(of(value.toListRef()));
    const c10::TensorImpl *own = value.isTensor() ? value.toTensor().unsafeGetTensorImpl() : nullptr;
    if (!own || !value.toTensor().defined() || own->is_wrapped_number()) return value;
    c10::impl::ExcludeDispatchKeyGuard without_modes(c10::DispatchKey::Python);
    return emplace(own, value.toTensor().tensor_data()).first->second;
  }

  c10::Stack of(Values values) {
    c10::Stack copies;
    for (const c10::IValue &value : values) copies.push_back(of(value));
    return copies;
  }
};

inline bool is_plain(const at::Tensor &tensor) {
  return tensor.has_storage() && !tensor.is_nested() && tensor.layout() == at::kStrided &&
         !tensor.unsafeGetTensorImpl()->has_symbolic_sizes_strides();
}

inline const void *address_of(const at::Tensor &tensor) {
  return tensor.has_storage() ? tensor.storage().data_ptr().get() : nullptr;
}

inline uint64_t hash_bytes(const void *start, size_t size) { return std::hash<std::string_view>()({(const char *)start, size}); }

// An op's arguments or results.
struct Operands {
  // Without the numbers that torch has wrapped, which Python gets as numbers.
  Tensors tensors;
  // Of what decides the op's cost, and of its other numbers.
  uint64_t shapes = 1, numbers = 1;
  // Whether a tensor's shape does not describe it, or a storage is given by itself.
  bool is_ragged = false, has_storage = false;

  // A view's whole numbers have no bearing on its cost, nor have those that an op returns.
  Operands(Values values, bool only_tensors_matter) {
    for (const c10::IValue &value : values) add(value, only_tensors_matter ? numbers : shapes);
  }

  void add(const c10::IValue &value, uint64_t &options) {
    shapes = mix(shapes, value.isNone());
    if (value.isTensor()) add(value.toTensor());
    else if (value.isInt()) options = mix(options, value.toInt());
    else if (value.isBool()) options = mix(options, value.toBool());
    else if (value.isString()) options = mix(options, std::hash<std::string>()(value.toStringRef()));
    else if (value.isDouble()) numbers = mix(numbers, std::hash<double>()(value.toDouble()));
    else if (value.isList()) for (const c10::IValue &each : value.toListRef()) add(each, options);
    has_storage |= value.isStorage();
  }

  void add(const at::Tensor &tensor) {
    if (!tensor.defined()) return;
    if (tensor.unsafeGetTensorImpl()->is_wrapped_number() && tensor.is_cpu())
      return void(numbers = mix(numbers, hash_bytes(address_of(tensor), tensor.element_size())));
    tensors.push_back(&tensor);
    if (!is_plain(tensor)) return void(is_ragged = true);
    shapes = mix(shapes, (int)tensor.scalar_type() << 16 | (int)tensor.device().type() << 8 | tensor.storage().resizable());
    for (int64_t axis = 0; axis < tensor.dim(); axis++) shapes = mix(mix(shapes, tensor.size(axis)), tensor.stride(axis));
    numbers = mix(numbers, tensor.storage_offset());
  }

  template <typename Test>
  bool any(Test test) const {
    return std::any_of(tensors.begin(), tensors.end(), [&](const at::Tensor *each) { return test(*each); });
  }
};

class Recorder {
 public:
  const std::string name;
  const char *const lasting_name = strdup(name.c_str());
  const bool is_view, random;

  explicit Recorder(const c10::OperatorHandle &op)
      : name(op.schema().name()), is_view(gives_view(op)), random(op.hasTag(at::Tag::nondeterministic_seeded)) {}

  // `run` replaces the arguments at the top of `stack` with the results.
  template <typename Run>
  void record(const c10::FunctionSchema &schema, c10::Stack *stack, Run run) {
    c10::Stack arguments = torch::jit::last(*stack, schema.arguments().size()).vec();
    int place = places::here();
    bool backward = torch::autograd::get_current_node() != nullptr;
    if (!backward || c10::GradMode::is_enabled()) places::claim_node(place);
    trace::settle(place);
    trace::op_place = place;
    auto leave = c10::make_scope_exit([&] { trace::op_place = trace::UNKNOWN_PLACE, trace::op_calls.all.clear(), trace::settle(place); });
    run();
    add_row(schema, arguments, torch::jit::last(*stack, schema.returns().size()), place, backward);
  }

  // For an op that a custom op calls. Two records enclose its calls of CUDA, if it makes any.
  template <typename Run>
  void record_inner(const c10::FunctionSchema &schema, c10::Stack *stack, Run run) {
    c10::Stack arguments = torch::jit::last(*stack, schema.arguments().size()).vec();
    auto &calls = trace::op_calls.all;
    calls.push_back({{INNER, 0, 0, 0, -1, ""}, 1});
    size_t before = calls.size();
    run();
    if (calls.size() == before) return calls.pop_back();
    Values results = torch::jit::last(*stack, schema.returns().size());
    Operands inputs(arguments, false), outputs(results, true);
    int64_t call = number_of_call(key_of(inputs, outputs), inputs.is_ragged || outputs.is_ragged, schema, arguments, results);
    calls.push_back({{INNER, 0, 0, 0, call, ""}, 1});
  }

  // For an op that is not recorded. Its results may lie where those of a recorded op did.
  void forget_results(const c10::FunctionSchema &schema, c10::Stack *stack) const {
    if (is_view && !from_data) return;
    Operands outputs(torch::jit::last(*stack, schema.returns().size()), true);
    std::lock_guard<std::mutex> guard(trace::lock);
    for (const at::Tensor *each : outputs.tensors) trace::storages.erase(address_of(*each));
  }

 private:
  uint64_t key_of(const Operands &inputs, const Operands &outputs) const {
    uint64_t key = mix(mix(mix((uintptr_t)this, gpu_precision), inputs.shapes), outputs.shapes);
    for (const at::Tensor *each : outputs.tensors) key = mix(key, inputs.any([&](auto &input) { return input.is_same(*each); }));
    return key;
  }

  const bool from_data = name.starts_with("aten::lift_fresh"), is_empty = name.find("empty") != name.npos;
  // These take only a shape from their first argument.
  const bool is_like = name.starts_with("aten::new_") || name.ends_with("_like");

  static bool gives_view(const c10::OperatorHandle &op) {
    const c10::AliasInfo *alias = op.schema().returns().empty() ? nullptr : op.schema().returns()[0].alias_info();
    return (alias && !alias->isWrite()) || op.hasTag(at::Tag::inplace_view);
  }

  void add_row(const c10::FunctionSchema &schema, Values arguments, Values results, int place, bool backward) {
    Operands inputs(arguments, is_view), outputs(results, true);
    uint64_t key = key_of(inputs, outputs);
    auto on_gpu = [](const at::Tensor &tensor) { return tensor.is_cuda(); };
    bool in_other_thread = !pthread_equal(pthread_self(), trace::main_thread);
    // What another thread does on the host, such as pinning a batch, is no part of a step. Nor are fake tensors.
    bool is_left_out = place == WAITING_FOR_BATCH || (in_other_thread && !inputs.any(on_gpu) && !outputs.any(on_gpu));
    is_left_out |= inputs.any([](const at::Tensor &each) { return each.has_storage() && each.storage().device().is_meta(); });
    int64_t call = is_left_out ? 0 : number_of_call(key, inputs.is_ragged || outputs.is_ragged, schema, arguments, results);

    std::lock_guard<std::mutex> guard(trace::lock);
    int64_t recipe = gpu_step && !(backward || random || is_empty || is_left_out) ? recipe_of(key, inputs, outputs) : 0;
    trace::Row row{OP_ROW, place, call, backward, in_other_thread, c10::GradMode::is_enabled(), recipe, gpu_capturing};
    add_inputs(row, inputs, outputs);
    trace::op_calls.move_to(row);
    if (!is_left_out) trace::append(row);
    note_results(schema, arguments, inputs, outputs, place, recipe);
  }

  // Python's answer is twice the number, and plus one if the call's FLOPs may depend on values.
  static int64_t number_of_call(uint64_t key, bool is_ragged, const c10::FunctionSchema &schema, Values arguments, Values results) {
    std::unique_lock<std::mutex> guard(trace::lock);
    if (auto found = calls.find(key); found != calls.end() && !is_ragged) return found->second;
    guard.unlock();
    Copies copies;
    int64_t answer = ask_python("torchgate::describe", schema, copies.of(arguments), copies.of(results), PROGRAM).toInt();
    guard.lock();
    if (answer % 2 == 0) calls[key] = answer / 2;
    return answer / 2;
  }

  int64_t recipe_of(uint64_t key, const Operands &inputs, const Operands &outputs) const {
    if (outputs.tensors.empty() || inputs.has_storage || inputs.is_ragged) return 0;
    uint64_t recipe = mix(key, inputs.numbers);
    for (size_t n = is_like; n < inputs.tensors.size(); n++) {
      const at::Tensor &input = *inputs.tensors[n];
      size_t size = input.storage().nbytes();
      uint64_t own = !from_data ? trace::storages[address_of(input)].recipe
                     : input.is_cpu() && size <= MOST_COMPARED ? hash_bytes(address_of(input), size) : 0;
      if (!own) return 0;
      recipe = mix(recipe, own);
    }
    return recipe;
  }

  // For each input: the op and the place that made it, and its age if this op has launched kernels.
  static void add_inputs(trace::Row &row, const Operands &inputs, const Operands &outputs) {
    bool launches = false;
    for (auto &[call, times] : trace::op_calls.all) launches |= call.kind == KERNEL && strncmp(call.call, "nccl", 4);
    ops_with_kernels += launches;
    row.push_back(inputs.tensors.size());
    row.resize(row.size() + 3 * inputs.tensors.size());
    int64_t *fields = row.end();
    for (size_t n = inputs.tensors.size(); n--;) {
      trace::Storage &storage = trace::storages[address_of(*inputs.tensors[n])];
      *--fields = launches ? std::min<int64_t>(ops_with_kernels - std::exchange(storage.used, ops_with_kernels), MAX_AGE) : 0;
      *--fields = storage.place, *--fields = (intptr_t)storage.op;
    }
    for (const at::Tensor *each : outputs.tensors)
      if (launches) trace::storages[address_of(*each)].used = ops_with_kernels;
  }

  void note_results(const c10::FunctionSchema &schema, Values arguments, const Operands &inputs, const Operands &outputs,
                    int place, int64_t recipe) const {
    for (size_t n = 0; n < arguments.size(); n++) {
      const c10::AliasInfo *alias = schema.arguments()[n].alias_info();
      if (!alias || !alias->isWrite()) continue;
      Operands written(arguments[n], false);
      for (const at::Tensor *each : written.tensors) trace::storages[address_of(*each)].recipe = outputs.tensors.empty() ? 0 : recipe;
    }
    for (const at::Tensor *each : outputs.tensors) {
      const void *address = address_of(*each);
      if (!address || (!from_data && inputs.any([&](auto &input) { return address_of(input) == address; }))) continue;
      trace::Storage &storage = trace::storages[address];
      storage.op = lasting_name, storage.place = place, storage.recipe = recipe;
    }
  }
};

}  // namespace op_rows
