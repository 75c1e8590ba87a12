// A hook below every op, and one in torch's allocator. They keep track of which storages hold
// values, and call Python only for the few ops whose values may matter. In Python they would take
// several times as long as the step.
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <pthread.h>

#include <atomic>
#include <mutex>
#include <unordered_map>
#include <unordered_set>

#include "gpu.h"

extern "C" {
// A hash of the ops that the main thread has called, with their shapes, and their number.
uint64_t gpu_digest, gpu_ops;
// Whether another thread has called an op on the GPU.
int gpu_other_threads;
// Python looks for the line of an op's allocations of one size so many times, and then assumes it.
uint32_t gpu_most_located;
}

namespace {
using c10::DispatchKey;
using c10::DispatchKeySet;
using Tensors = c10::SmallVector<const at::Tensor *, 8>;

// Computing with more floats that were made up would only take time.
constexpr int FEW_FLOATS = 256;
// Python gives values to so many of the ops inside one op, and then only to that op's own results.
constexpr int MOST_NESTED = 256;
// Sizes within a factor of 2 are located so many times as often as one size is.
constexpr uint32_t ALIKE_SIZES = 10;

// By the address of each storage. These outlive every tensor, and so are never destroyed.
auto &contents = *new std::unordered_map<const void *, int>;
auto &contents_lock = *new std::mutex;
// How often each op has asked for each size. The allocator's own lock guards it.
auto &allocations = *new std::unordered_map<uint64_t, uint32_t>;
auto &hooked = *new std::unordered_set<c10::OperatorName>;
auto &registrations = *new std::vector<c10::RegistrationHandleRAII>;
std::atomic<bool> has_new_ops{true};
pthread_t main_thread;

thread_local int paused, nested_asked;
// Of the kernels and copies that this thread has queued, those whose results have been seen to.
thread_local uint64_t settled;

int contents_at(const void *address) {
  std::lock_guard<std::mutex> guard(contents_lock);
  auto found = contents.find(address);
  return found == contents.end() ? UNSET : found->second;
}

void set_contents(const void *address, int state) {
  std::lock_guard<std::mutex> guard(contents_lock);
  contents[address] = state;
}

const void *address_of(const at::Tensor &tensor) { return tensor.storage().data_ptr().get(); }
bool is_whole(const at::Tensor &tensor) { return c10::isIntegralType(tensor.scalar_type(), true); }
bool has_bytes(const at::Tensor &tensor) { return contents_at(address_of(tensor)) >= MADE_UP; }
bool is_worth_reading(const at::Tensor &tensor) {
  int state = contents_at(address_of(tensor));
  return state == REAL || (state == MADE_UP && (is_whole(tensor) || tensor.numel() <= FEW_FLOATS));
}
bool is_small(const at::Tensor &tensor) {
  return tensor.storage().nbytes() / tensor.element_size() <= (is_whole(tensor) ? MAX_WHOLE_NUMBERS : MAX_FLOATS);
}

void collect(const c10::IValue &value, Tensors &found) {
  if (value.isTensor()) {
    const at::Tensor &tensor = value.toTensor();
    if (tensor.defined() && tensor.has_storage() && !tensor.is_nested()) found.push_back(&tensor);
  } else if (value.isList()) {
    for (const c10::IValue &element : value.toListRef()) collect(element, found);
  }
}

void add_to_digest(uint64_t value) { gpu_digest = (gpu_digest ^ value) * 0x100000001b3; }

c10::IValue as_list(c10::ArrayRef<c10::IValue> values) {
  c10::impl::GenericList list(c10::AnyType::get());
  for (const c10::IValue &value : values) {
    // torch can give Python such a number only from the host.
    bool is_number = value.isTensor() && value.toTensor().unsafeGetTensorImpl()->is_wrapped_number();
    list.push_back(is_number && value.toTensor().is_cuda() ? value.toTensor().view(c10::IntArrayRef()) : value);
  }
  return list;
}

void hook_new_ops();

class Hook : public c10::OperatorKernel {
 public:
  explicit Hook(const c10::OperatorHandle &op)
      : name(op.schema().name()),
        elementwise(op.hasTag(at::Tag::pointwise) || name.back() == '_'),
        reads((op.hasTag(at::Tag::dynamic_output_shape) && name != "aten::index") ||
              name == "aten::_local_scalar_dense" ||
              name == "aten::equal" || name == "torchvision::nms"),
        random(op.hasTag(at::Tag::nondeterministic_seeded)),
        copies(name == "aten::copy_"),
        draws(name == "aten::uniform_" || name == "aten::normal_") {}

  void operator()(const c10::OperatorHandle &op, DispatchKeySet keys, c10::Stack *stack) {
    keys = keys & DispatchKeySet(DispatchKeySet::FULL_AFTER, DispatchKey::BackendSelect);
    if (paused) return op.redispatchBoxed(keys, stack);
    auto arguments = torch::jit::last(*stack, op.schema().arguments().size());
    if (!gpu_op && pthread_equal(pthread_self(), main_thread)) note(arguments);
    if ((draws || copies) && keys.highestPriorityTypeId() == DispatchKey::CPU && skips_host_weight(arguments))
      return torch::jit::drop(*stack, arguments.size() - 1);
    if (keys.highestBackendKey() != c10::BackendComponent::CUDABit) return op.redispatchBoxed(keys, stack);
    if (gpu_op) return run(op, keys, stack, arguments.vec(), true);
    gpu_other_threads |= !pthread_equal(pthread_self(), main_thread);
    gpu_call_python();
    if (has_new_ops) hook_new_ops();
    settled = gpu_queued;
    nested_asked = 0;
    gpu_op = lasting_name;
    try {
      run(op, keys, stack, arguments.vec(), false);
    } catch (const std::exception &error) {
      if (dynamic_cast<const c10::OutOfMemoryError *>(&error)) gpu_record(OUT_OF_MEMORY, "", nullptr, 0, 0);
      gpu_op = nullptr;
      gpu_call_python();
      throw;
    }
    gpu_op = nullptr;
    gpu_call_python();
  }

 private:
  const std::string name;
  const char *const lasting_name = strdup(name.c_str());
  // Whether large whole numbers that it gives are worth a sample, and whether it reads values.
  const bool elementwise, reads;
  const bool random, copies, draws;

  void note(c10::ArrayRef<c10::IValue> arguments) {
    Tensors tensors;
    for (const c10::IValue &argument : arguments) collect(argument, tensors);
    gpu_ops++;
    add_to_digest((uintptr_t)this);
    for (const at::Tensor *tensor : tensors) {
      if (tensor->unsafeGetTensorImpl()->has_symbolic_sizes_strides()) continue;
      add_to_digest((uint64_t)tensor->scalar_type());
      for (int64_t size : tensor->sizes()) add_to_digest(size);
    }
  }

  // Python marks a large weight on the host as unknown. Its values could never reach the device, so
  // it is left as zeros, which take no memory, and so is a copy of it in another type.
  bool skips_host_weight(c10::ArrayRef<c10::IValue> arguments) {
    const at::Tensor &target = arguments[0].toTensor(), &source = arguments[copies].toTensor();
    if (target.numel() < MAX_WHOLE_NUMBERS || target.nbytes() != target.storage().nbytes()) return false;
    bool is_weight = contents_at(address_of(target)) != UNSET;
    bool skips = draws ? is_weight : contents_at(address_of(source)) == MADE_UP && !source.is_same(target);
    if (is_weight) set_contents(address_of(target), skips ? MADE_UP : UNKNOWN);
    if (skips) gpu_zero(target.storage().mutable_data(), target.nbytes());
    return skips;
  }

  // An op that only called other ops needs nothing more, unless one of those got no values.
  void run(const c10::OperatorHandle &op, DispatchKeySet keys, c10::Stack *stack, c10::Stack arguments, bool nested) {
    uint64_t outer_work = gpu_queued - settled;
    int caller = !nested ? PROGRAM : outer_work ? OP_WITH_KERNELS : OP;
    settled = gpu_queued;
    op.redispatchBoxed(keys, stack);
    bool done = gpu_queued == settled || give_values(op, arguments, stack, caller);
    settled = gpu_queued - outer_work - !done;
  }

  bool give_values(const c10::OperatorHandle &op, const c10::Stack &arguments, c10::Stack *stack, int caller) {
    const c10::FunctionSchema &schema = op.schema();
    auto results = torch::jit::last(*stack, schema.returns().size());
    Tensors read, written;
    for (size_t n = 0; n < arguments.size(); n++) {
      const c10::AliasInfo *alias = schema.arguments()[n].alias_info();
      collect(arguments[n], alias && alias->isWrite() ? written : read);
    }
    for (const c10::IValue &result : results) collect(result, written);
    if (!reads && !matters(read, written)) {
      for (const at::Tensor *tensor : written)
        if (tensor->is_cuda()) set_contents(address_of(*tensor), UNKNOWN);
      return true;
    }
    if (caller != PROGRAM && !reads && !copies && ++nested_asked > MOST_NESTED) return false;
    c10::IValue answer = ask_python(schema, arguments, results, caller);
    if (answer.isTuple()) stack->back() = answer.toTupleRef().elements()[0];
    return !answer.isBool() || answer.toBool();
  }

  // Floats that come from unknown values are only made up if something reads them.
  bool matters(const Tensors &read, const Tensors &written) {
    bool has_small = false;
    for (const at::Tensor *tensor : written) {
      if (!tensor->is_cuda()) {
        if (copies) return true;
      } else if (is_small(*tensor)) {
        // Attention and dropout also give a seed or a mask, which only their backward pass reads.
        bool steers = is_whole(*tensor) && !(random && !is_whole(*written[0]));
        if (steers || has_bytes(*tensor) || gpu_capturing) return true;
        has_small |= tensor->numel() > 0;
      } else if (is_whole(*tensor) && elementwise) {
        return true;
      }
    }
    for (const at::Tensor *tensor : read)
      if (has_small && tensor->is_cuda() && tensor->numel() && !is_worth_reading(*tensor)) return false;
    return has_small;
  }

  static c10::IValue ask_python(const c10::FunctionSchema &schema, c10::ArrayRef<c10::IValue> arguments,
                                c10::ArrayRef<c10::IValue> results, int caller) {
    static auto op = c10::Dispatcher::singleton().findSchemaOrThrow("torchgate::give_values", "");
    c10::Stack stack{schema.name(), schema.overload_name(), as_list(arguments), as_list(results), caller};
    op.redispatchBoxed(DispatchKeySet(DispatchKey::CPU), &stack);
    return stack.back();
  }
};

// Views queue nothing, and an op that autograd takes apart never gets this far. Python has its own
// hooks on c10d's ops, and torch has its own on the factories, which call other ops to fill.
bool needs_hook(const c10::OperatorHandle &op) {
  const c10::FunctionSchema &schema = op.schema();
  const c10::AliasInfo *alias = schema.returns().empty() ? nullptr : schema.returns()[0].alias_info();
  bool is_view = (alias && !alias->isWrite()) || op.hasTag(at::Tag::inplace_view);
  bool has_kernel = op.hasKernelForDispatchKey(DispatchKey::CUDA) ||
                    op.hasKernelForDispatchKey(DispatchKey::CompositeExplicitAutograd) ||
                    op.hasKernelForDispatchKey(DispatchKey::CompositeExplicitAutogradNonFunctional);
  auto space = schema.operator_name().getNamespace();
  return has_kernel && !is_view && !op.hasKernelForDispatchKey(DispatchKey::BackendSelect) && space != "c10d" &&
         space != "torchgate" && space != "profiler" && space != "prims";
}

void hook_new_ops() {
  if (!pthread_equal(pthread_self(), main_thread)) return;
  has_new_ops = false;
  c10::Dispatcher &dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName &name : dispatcher.getAllOpNames()) {
    auto op = hooked.count(name) ? std::nullopt : dispatcher.findSchema(name);
    if (!op || !needs_hook(*op)) continue;
    hooked.insert(name);
    auto kernel = c10::KernelFunction::makeFromBoxedFunctor(std::make_unique<Hook>(*op));
    registrations.push_back(
        dispatcher.registerImpl(name, DispatchKey::BackendSelect, std::move(kernel), std::nullopt, nullptr, "torchgate"));
  }
}

struct Listener : c10::OpRegistrationListener {
  void onOperatorRegistered(const c10::OperatorHandle &) override { has_new_ops = true; }
  void onOperatorDeregistered(const c10::OperatorHandle &) override {}
};

void follow_allocator() {
  c10::cuda::CUDACachingAllocator::attachAllocatorTraceTracker([](const auto &entry) {
    using Entry = std::decay_t<decltype(entry)>;
    if (entry.action_ == Entry::ALLOC) {
      set_contents((void *)entry.addr_, UNSET);
      gpu_allocated += entry.size_;
      gpu_allocation_ended();
      uint64_t op = (uintptr_t)gpu_op * 0x9e3779b97f4a7c15;
      uint32_t same = ++allocations[op + entry.size_], alike = ++allocations[op - __builtin_clzll(entry.size_ | 1) - 1];
      bool is_located = same <= gpu_most_located && (same == 1 ? gpu_most_located : alike / ALIKE_SIZES < gpu_most_located);
      gpu_record(ALLOCATE, is_located ? "located" : nullptr, nullptr, entry.size_, entry.addr_);
      if (is_located) gpu_hurry();
    } else if (entry.action_ == Entry::FREE_REQUESTED) {
      // Pages that held values would add up, as small tensors move about in the cache.
      if (contents_at((void *)entry.addr_) >= MADE_UP) gpu_zero((void *)entry.addr_, entry.size_);
      gpu_allocated -= entry.size_;
      gpu_record(FREE, "", nullptr, entry.size_, entry.addr_);
    } else if (entry.action_ == Entry::OOM) {
      gpu_allocation_ended();
      if (!gpu_op) gpu_record(OUT_OF_MEMORY, "", nullptr, 0, 0);
    }
  });
}
}  // namespace

// For Python.
extern "C" {
void gpu_hook_ops() {
  main_thread = pthread_self();
  gpu_on_first_reserve = follow_allocator;
  registrations.push_back(c10::Dispatcher::singleton().addRegistrationListener(std::make_unique<Listener>()));
  hook_new_ops();
}
// While paused, an op meets no hook, dispatch mode, autograd or autocast.
void gpu_pause(int pause) {
  static thread_local c10::impl::LocalDispatchKeySet before = c10::impl::tls_local_dispatch_key_set();
  c10::impl::LocalDispatchKeySet bare = c10::impl::tls_local_dispatch_key_set();
  if (pause && !paused++) {
    before = bare;
    bare.included_ = DispatchKeySet(DispatchKey::BackendSelect);
    bare.excluded_ = c10::default_excluded_set | c10::autograd_dispatch_keyset_with_ADInplaceOrView;
    c10::impl::_force_tls_local_dispatch_key_set(bare);
  } else if (!pause && !--paused) {
    c10::impl::_force_tls_local_dispatch_key_set(before);
  }
}
int gpu_contents(const void *address) { return contents_at(address); }
void gpu_set_contents(const void *address, int state) { set_contents(address, state); }
}
