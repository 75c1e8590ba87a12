// A hook below every op, and one in torch's allocator. They write the trace, keep track of which
// storages hold values, and call Python only for the few ops whose values may matter.
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/util/ScopeExit.h>
#include <pthread.h>

#include <atomic>
#include <map>
#include <mutex>
#include <unordered_map>
#include <unordered_set>

#include "gpu.h"
#include "op_rows.h"
#include "python_calls.h"
#include "triton.h"

namespace {
using c10::DispatchKey;
using c10::DispatchKeySet;
using op_rows::address_of;
using op_rows::Tensors;

// Computing with more floats that were made up would only take time.
constexpr int FEW_FLOATS = 256;
// Python gives values to so many of the ops inside one op, and then only to that op's own results.
constexpr int MOST_NESTED = 256;

// By the address of each storage. These outlive every tensor, and so are never destroyed.
auto &contents = *new std::unordered_map<const void *, int>;
auto &contents_lock = *new std::mutex;
auto &hooked = *new std::unordered_set<c10::OperatorName>;
auto &registrations = *new std::vector<c10::RegistrationHandleRAII>;
std::atomic<bool> has_new_ops{true};
pthread_t main_thread;

thread_local int paused, nested_asked;
// While a loader without workers is timed, recording its ops would add to the time.
thread_local bool leaves_out_host_ops;
// Whether the innermost op is a custom one, whose work is that of the ops that it calls.
thread_local bool in_custom_op;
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

// The host's storages whose floats stand for absent weights, by address. A tensor may be a slice of one.
auto &made_up = *new std::map<const char *, c10::weak_intrusive_ptr<c10::StorageImpl>, std::greater<>>;

void mark_made_up(c10::StorageImpl *storage) {
  std::lock_guard<std::mutex> guard(contents_lock);
  auto own = c10::intrusive_ptr<c10::StorageImpl>::unsafe_reclaim_from_nonowning(storage);
  made_up.insert_or_assign((const char *)storage->data(), c10::weak_intrusive_ptr(own));
}

bool is_made_up(const void *address) {
  std::lock_guard<std::mutex> guard(contents_lock);
  auto found = made_up.lower_bound((const char *)address);
  while (found != made_up.end() && found->second.expired()) found = made_up.erase(found);
  auto storage = found == made_up.end() ? nullptr : found->second._unsafe_get_target();
  return storage && storage->data() == found->first && address < found->first + storage->nbytes();
}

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

bool has_cuda_kernel(const c10::OperatorHandle &op) {
  return op.hasKernelForDispatchKey(DispatchKey::CUDA) || op.hasKernelForDispatchKey(DispatchKey::CompositeExplicitAutograd) ||
         op.hasKernelForDispatchKey(DispatchKey::CompositeExplicitAutogradNonFunctional);
}

// Where its dtype is among its arguments, if it makes a tensor on a device of the caller's choice.
std::optional<int> options_of(const c10::OperatorHandle &op) {
  auto dtype = op.schema().argumentIndexWithName("dtype");
  bool selects = op.hasKernelForDispatchKey(DispatchKey::BackendSelect) && op.schema().getNamespace() == "aten";
  return selects && dtype && op.schema().argumentIndexWithName("device") == *dtype + 2 ? dtype : std::nullopt;
}

void hook_new_ops();

class Hook : public c10::OperatorKernel, op_rows::Recorder {
 public:
  explicit Hook(const c10::OperatorHandle &op)
      : Recorder(op),
        options(options_of(op)),
        // A factory calls other ops to fill its tensor, and Python gives a collective's values.
        has_values(!is_view && !options && !name.starts_with("c10d::") && (has_cuda_kernel(op) || !name.starts_with("aten::"))),
        elementwise(op.hasTag(at::Tag::pointwise) || name.back() == '_'),
        reads((op.hasTag(at::Tag::dynamic_output_shape) && name != "aten::index") ||
              name == "aten::_local_scalar_dense" ||
              name == "aten::equal" || name == "torchvision::nms"),
        copies(name == "aten::copy_"),
        draws(name == "aten::uniform_" || name == "aten::normal_") {}

  void operator()(const c10::OperatorHandle &op, DispatchKeySet keys, c10::Stack *stack) {
    // Without the hook, a compiler's Python dispatcher would have gone straight to the next key.
    DispatchKeySet later(DispatchKeySet::FULL_AFTER, DispatchKey::BackendSelect);
    keys = keys & (options ? later : later.add(DispatchKey::PythonDispatcher));
    if (options) {  // This is the work of the kernel whose place the hook has taken.
      auto given = torch::jit::last(*stack, op.schema().arguments().size());
      DispatchKeySet chosen(c10::computeDispatchKey(given[*options].toOptional<at::ScalarType>(),
                                                    given[*options + 1].toOptional<at::Layout>(),
                                                    given[*options + 2].toOptional<at::Device>()));
      keys = std::any_of(given.begin(), given.end(), [](auto &each) { return each.isTensor(); }) ? keys | chosen : chosen;
    }
    // Fake tensors come as meta tensors.
    if (paused || keys.highestBackendKey() == c10::BackendComponent::MetaBit) return op.redispatchBoxed(keys, stack);
    bool is_inner = std::exchange(in_custom_op, is_custom), was_in_aten = std::exchange(gpu_in_aten, !is_custom);
    auto leave = c10::make_scope_exit([&] { in_custom_op = is_inner, gpu_in_aten = was_in_aten; });
    auto run = [&] { run_with_values(op, keys, stack); };
    if (!trace::is_on || trace::compiling) return run();
    if (leaves_out_host_ops && keys.highestBackendKey() != c10::BackendComponent::CUDABit && !gpu_op)
      return run(), forget_results(op.schema(), stack);
    if (trace::op_place == trace::UNKNOWN_PLACE) return record(op.schema(), stack, run);
    is_inner && !is_view ? record_inner(op.schema(), stack, run) : run();
  }

 private:
  const std::optional<int> options;
  const bool has_values;
  // Whether large whole numbers that it gives are worth a sample, and whether it reads values.
  const bool elementwise, reads;
  const bool copies, draws;
  const bool is_custom = !name.starts_with("aten::") && name.find("c10d") == name.npos;

  void run_with_values(const c10::OperatorHandle &op, DispatchKeySet keys, c10::Stack *stack) {
    auto arguments = torch::jit::last(*stack, op.schema().arguments().size());
    if ((draws || copies) && keys.highestPriorityTypeId() == DispatchKey::CPU && skips_host_weight(arguments))
      return torch::jit::drop(*stack, arguments.size() - 1);
    if (has_new_ops && !gpu_op) hook_new_ops();
    if (!has_values || keys.highestBackendKey() != c10::BackendComponent::CUDABit) return op.redispatchBoxed(keys, stack);
    if (gpu_op) return run(op, keys, stack, arguments.vec(), true);
    settled = gpu_queued;
    nested_asked = 0;
    gpu_op = lasting_name;
    auto leave = c10::make_scope_exit([] { gpu_op = nullptr; });
    try {
      run(op, keys, stack, arguments.vec(), false);
    } catch (const c10::OutOfMemoryError &) {
      gpu_record(OUT_OF_MEMORY, "", nullptr, 0, 0);
      throw;
    }
  }

  // Python marks a large weight on the host as unknown. Its values could never reach the device, so
  // it is left as zeros, which take no memory, and so is a copy of it in another type.
  bool skips_host_weight(c10::ArrayRef<c10::IValue> arguments) {
    const at::Tensor &target = arguments[0].toTensor(), &source = arguments[copies].toTensor();
    if (!target.has_storage() || !source.has_storage() || target.nbytes() != target.storage().nbytes()) return false;
    bool is_absent = copies && !is_whole(source) && !source.is_same(target) && is_made_up(address_of(source));
    if (is_absent) mark_made_up(target.storage().unsafeGetStorageImpl());
    if (target.numel() < MAX_WHOLE_NUMBERS) return false;
    bool is_weight = contents_at(address_of(target)) != UNSET;
    bool skips = draws ? is_weight : is_absent || (contents_at(address_of(source)) == MADE_UP && !source.is_same(target));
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
    c10::IValue answer = op_rows::ask_python("torchgate::give_values", schema, arguments, results, caller);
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
};

// An op that autograd takes apart never gets this far, unless a device has its own kernel for it.
bool needs_hook(const c10::OperatorHandle &op) {
  bool has_kernel = has_cuda_kernel(op);
  for (DispatchKey key : {DispatchKey::CPU, DispatchKey::SparseCUDA, DispatchKey::SparseCsrCUDA, DispatchKey::NestedTensorCUDA})
    has_kernel |= op.hasKernelForDispatchKey(key) && !op.hasKernelForDispatchKey(DispatchKey::CompositeImplicitAutograd);
  auto space = op.schema().getNamespace();
  bool is_free = !op.hasKernelForDispatchKey(DispatchKey::BackendSelect) || options_of(op) || space == "c10d";
  return has_kernel && is_free && space != "torchgate" && space != "profiler" && space != "prims";
}

void hook_new_ops() {
  if (!pthread_equal(pthread_self(), main_thread)) return;
  has_new_ops = false;
  // torch warns when a factory's kernel is replaced.
  struct : c10::WarningHandler {
    void process(const c10::Warning &) override {}
  } silent;
  c10::WarningUtils::WarningHandlerGuard guard(&silent);
  c10::Dispatcher &dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName &name : dispatcher.getAllOpNames()) {
    auto op = hooked.count(name) ? std::nullopt : dispatcher.findSchema(name);
    if (!op || !needs_hook(*op)) continue;
    hooked.insert(name);
    auto kernel = c10::KernelFunction::makeFromBoxedFunctor(std::make_unique<Hook>(*op));
    // Python has its own hook on c10d's ops, which goes on to this key.
    auto key = name.getNamespace() == "c10d" ? DispatchKey::TESTING_ONLY_GenericMode : DispatchKey::BackendSelect;
    registrations.push_back(dispatcher.registerImpl(name, key, std::move(kernel), std::nullopt, nullptr, "torchgate"));
  }
}

struct Listener : c10::OpRegistrationListener {
  void onOperatorRegistered(const c10::OperatorHandle &) override { has_new_ops = true; }
  void onOperatorDeregistered(const c10::OperatorHandle &) override {}
};

// A free has a negative size.
void allocated(void *start, int64_t bytes) {
  if (bytes >= 0) set_contents(start, UNSET), gpu_allocation_ended();
  gpu_allocated += bytes;
  trace::add({bytes < 0 ? FREE : ALLOCATE, 0, 0, std::abs(bytes), (int64_t)start});
}

void follow_allocator() {
  if (c10::cuda::CUDACachingAllocator::name() == "cudaMallocAsync") return;
  c10::cuda::CUDACachingAllocator::attachAllocatorTraceTracker([](const auto &entry) {
    using Entry = std::decay_t<decltype(entry)>;
    if (entry.action_ == Entry::ALLOC) {
      allocated((void *)entry.addr_, entry.size_);
    } else if (entry.action_ == Entry::FREE_REQUESTED) {
      // Pages that held values would add up, as small tensors move about in the cache.
      if (contents_at((void *)entry.addr_) >= MADE_UP) gpu_zero((void *)entry.addr_, entry.size_);
      allocated((void *)entry.addr_, -(int64_t)entry.size_);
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
  gpu_on_first_reserve = follow_allocator, gpu_on_pooled = allocated;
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
void gpu_leave_out_host_ops(int leave) { leaves_out_host_ops = leave; }
void gpu_mark_made_up(c10::StorageImpl *storage) { mark_made_up(storage); }
int gpu_is_made_up(const void *address) { return is_made_up(address); }
int gpu_contents(const void *address) { return contents_at(address); }
void gpu_set_contents(const void *address, int state) { set_contents(address, state); }
}
