# cython: language_level=3, infer_types=True
"""The size gate: passes large calls to a Python handler, and small ones straight on.

It sits inside the hooked object's own call pointer, so the object keeps its identity and no
Python frame comes between the caller and the original. Thresholds and verdicts come from Python.
"""

from cpython.contextvars cimport get_value
from cpython.object cimport Py_TYPE, PyObject, PyTypeObject
from cpython.ref cimport Py_INCREF
from libc.stdint cimport uint64_t, uintptr_t
from libc.string cimport memset

from types import BuiltinFunctionType, FunctionType, MethodDescriptorType

cdef extern from *:
    """
    /* The head of NumPy's array and dtype structs, which its ABI fixes. */
    typedef struct { PyObject_HEAD PyTypeObject *scalar; char kind, code; } DType;
    typedef struct {
        PyObject_HEAD char *data; int ndim; Py_ssize_t *shape, *strides; PyObject *base; DType *dtype;
        int flags;
    } Array;
    typedef PyObject *(*Call)(PyObject *, PyObject *const *, size_t, PyObject *);
    typedef PyObject *(*TupleCall)(PyObject *, PyObject *, PyObject *);
    static _Thread_local int inside;

    static Call *method_slot(PyObject *o) {
        return (Call *)&((PyMethodDescrObject *)o)->d_method->ml_meth;
    }
    static Call *call_slot(PyObject *o) {
        if (Py_IS_TYPE(o, &PyMethodDescr_Type)) {
            PyMethodDef *method = ((PyMethodDescrObject *)o)->d_method;
            return method->ml_flags == (METH_FASTCALL | METH_KEYWORDS) ? method_slot(o) : NULL;
        }
        if (!PyType_HasFeature(Py_TYPE(o), Py_TPFLAGS_HAVE_VECTORCALL)) return NULL;
        return (Call *)((char *)o + Py_TYPE(o)->tp_vectorcall_offset);
    }
    static TupleCall *tuple_call_slot(PyObject *o) { return &Py_TYPE(o)->tp_call; }

    #if PY_VERSION_HEX >= 0x030C0000
    static int stop_inlining(PyObject *f) {
        PyFunction_SetVectorcall((PyFunctionObject *)f, *call_slot(f));
        return 0;
    }
    #else
    /* Python 3.11 ignores the call pointer of an exact function, so give it a subtype. */
    static PyObject *by_name(PyObject *f, PyObject *unused) {
        return PyObject_GetAttrString(f, "__qualname__");
    }
    static PyMethodDef gated_methods[] = {{"__reduce__", by_name, METH_NOARGS}, {NULL}};
    static PyTypeObject GatedFunction = {
        PyVarObject_HEAD_INIT(NULL, 0) .tp_name = "function", .tp_methods = gated_methods,
    };
    static int stop_inlining(PyObject *f) {
        if (!GatedFunction.tp_base) {
            GatedFunction.tp_base = &PyFunction_Type;
            if (PyType_Ready(&GatedFunction) < 0) return -1;
            if (PyDict_DelItemString(GatedFunction.tp_dict, "__doc__") < 0) return -1;
        }
        ((PyFunctionObject *)f)->func_version = 0;
        Py_SET_TYPE(f, &GatedFunction);
        return 0;
    }
    #endif
    """
    ctypedef struct DType:
        char code
    ctypedef struct Array:
        char *data
        int ndim
        Py_ssize_t *shape
        Py_ssize_t *strides
        DType *dtype
        int flags
    ctypedef object (*Call)(PyObject *, PyObject *const *, size_t, PyObject *)
    ctypedef object (*TupleCall)(PyObject *, PyObject *, PyObject *)
    int inside
    int __builtin_clzll(uint64_t)
    Call *method_slot(object)
    Call *call_slot(object)
    TupleCall *tuple_call_slot(object)
    int stop_inlining(object) except -1
    Py_ssize_t PyVectorcall_NARGS(size_t)
    bint PyObject_TypeCheck(PyObject *, PyTypeObject *)
    bint PyTuple_CheckExact(PyObject *)
    bint PyList_CheckExact(PyObject *)
    Py_ssize_t Py_SIZE(PyObject *)
    long PyLong_AsLongAndOverflow(PyObject *, int *)
    bint PyLong_CheckExact(PyObject *)
    bint PyUnicode_CheckExact(PyObject *)
    Py_ssize_t PyTuple_GET_SIZE(PyObject *)
    PyObject *PyTuple_GET_ITEM(PyObject *, Py_ssize_t)
    PyObject **PySequence_Fast_ITEMS(PyObject *)
    bint PyDict_Next(PyObject *, Py_ssize_t *, PyObject **, PyObject **)
    PyObject *Py_True

cdef enum:
    SLOTS = 1024
    MOST_ARGUMENTS = 32
    VARIOUS = 1  # stands for a signature, where calls have several or theirs is not worked out
    TELLING_FLAGS = 0x403  # an array's contiguity, and whether it is writeable

cdef enum:  # what a gate measures
    ELEMENTS  # of the largest array
    PRODUCTS  # about as many as it takes to multiply the first two arrays
    CHAIN  # the same for all arrays in turn, or none if there is just one
    POINTS  # of the largest array, or of a shape that an argument asks for

cdef enum:  # the thresholds that a call reaches, as bits
    THREADED = 1
    LARGE = 2

cdef struct Gate:
    PyObject *target
    PyObject *handler
    Call original
    double threshold
    double threaded
    int measure
    uint64_t number

cdef struct Signature:
    uint64_t exact
    uint64_t rough  # the same for calls of similar shapes

cdef struct Snooze:
    uint64_t signature
    Py_ssize_t calls
    bint exclusive

cdef Gate gates[SLOTS]
cdef Snooze snoozes[SLOTS]
cdef Gate *method_gate
cdef PyTypeObject *array_type
cdef uint64_t attached = 0
cdef bint enabled = False
cdef bint wide_open = False
cdef bint threaded_call_ran = False
cdef uint64_t threaded_signature = 0  # the rough one of the threaded calls that ran, if any
cdef object context_variable


MEASURES = {"elements": ELEMENTS, "products": PRODUCTS, "chain": CHAIN, "points": POINTS}


cdef class Fallback:
    """A handler's verdict that the original runs.

    The next `snooze` calls with the same signature skip the handler, and with `is_broad` those of
    similar shapes count among them. `exclusive` keeps the original's own inner calls from their
    handlers. `done` is called when the original ends.
    """

    cdef Py_ssize_t snooze
    cdef bint is_broad
    cdef bint exclusive
    cdef object done

    def __init__(self, snooze=0, is_broad=False, exclusive=False, done=None):
        self.snooze, self.is_broad, self.exclusive, self.done = snooze, is_broad, exclusive, done


cdef inline Gate *gate_of(PyObject *target) noexcept:
    cdef size_t slot = (<uint64_t><uintptr_t>target * 0x9E3779B97F4A7C15ULL) >> 54
    while gates[slot].target != target and gates[slot].target != NULL:
        slot = (slot + 1) % SLOTS
    return &gates[slot]


cdef inline bint is_short_sequence(PyObject *arg) noexcept:
    return (PyTuple_CheckExact(arg) or PyList_CheckExact(arg)) and 0 < Py_SIZE(arg) <= 8


cdef double requested_size(PyObject *arg) noexcept:
    """An integer's value, or the product of a sequence of them."""
    cdef double size = 1
    cdef int overflow
    if PyLong_CheckExact(arg):
        return PyLong_AsLongAndOverflow(arg, &overflow)
    if is_short_sequence(arg) and PyLong_CheckExact(PySequence_Fast_ITEMS(arg)[0]):
        for i in range(Py_SIZE(arg)):
            size *= requested_size(PySequence_Fast_ITEMS(arg)[i])
    return size


cdef inline int reached(Gate *gate, double size, double unit) noexcept:
    return THREADED * (size >= gate.threaded * unit) + LARGE * (size >= gate.threshold * unit)


cdef inline int grade_of(Gate *gate, PyObject *const *args, Py_ssize_t count) noexcept:
    cdef double size, inner = 0, largest = 0, chain = 0
    cdef PyObject *arg
    cdef Array *array
    for i in range(count):
        arg = args[i]
        if PyTuple_CheckExact(arg) and PyTuple_GET_SIZE(arg):
            arg = PyTuple_GET_ITEM(arg, 0)
        if not PyObject_TypeCheck(arg, array_type):
            if gate.measure == POINTS and largest:
                largest = max(largest, requested_size(args[i]))
            continue
        array, size = <Array *>arg, 1
        for axis in range(array.ndim):
            size *= array.shape[axis]
        if gate.measure == CHAIN:
            chain = largest * size
            largest = (chain or size) / (max(1, array.shape[array.ndim - 1]) if array.ndim else 1)
        elif gate.measure != PRODUCTS:
            largest = max(largest, size)
        elif not array.ndim:
            return 0
        elif inner:
            return reached(gate, largest * size, inner)
        else:
            largest, inner = size, array.shape[array.ndim - 1]
    return reached(gate, chain if gate.measure == CHAIN else largest, 1)


cdef inline void note_original(int grade, uint64_t signature) noexcept:
    global threaded_call_ran, threaded_signature
    if grade & THREADED and not inside:
        threaded_call_ran = True
        threaded_signature = signature if threaded_signature in (0, signature) else VARIOUS


cdef inline uint64_t mix(uint64_t state, uint64_t value) noexcept:
    state = (state ^ value) * 0x9E3779B97F4A7C15ULL
    return state ^ (state >> 29)


cdef inline uint64_t rounded(uint64_t size) noexcept:
    """Down to four significant bits, so that sizes which round alike differ by under an eighth."""
    cdef int dropped = max(0, 60 - __builtin_clzll(size | 1))
    return size >> dropped << dropped


cdef inline void add_option(Signature *signature, uint64_t value) noexcept:
    signature.exact, signature.rough = mix(signature.exact, value), mix(signature.rough, value)


cdef inline void add_array(Signature *signature, Gate *gate, Array *array) noexcept:
    cdef uint64_t size
    cdef bint is_plain = (<PyObject *>array).ob_type == array_type
    add_option(signature, array.dtype.code << 12 | is_plain << 11 | array.flags & TELLING_FLAGS)
    for axis in range(array.ndim):
        size = array.shape[axis]
        signature.exact = mix(mix(signature.exact, size), array.strides[axis])
        # A transform's cost goes by the factors of its length.
        if gate.measure != POINTS or axis < array.ndim - 1:
            size = rounded(size)
        signature.rough = mix(signature.rough, size << 1 | (array.strides[axis] == 0))


cdef int add_arguments(
    Signature *signature, Gate *gate, PyObject *const *args, Py_ssize_t count, int depth
) except -1:
    cdef Py_UCS4 letter
    cdef PyObject *arg
    for i in range(count):
        arg = args[i]
        if PyObject_TypeCheck(arg, array_type):
            add_array(signature, gate, <Array *>arg)
        elif is_short_sequence(arg) and depth < 2:
            add_arguments(signature, gate, PySequence_Fast_ITEMS(arg), Py_SIZE(arg), depth + 1)
        elif PyLong_CheckExact(arg):
            add_option(signature, hash(<object>arg))
        elif PyUnicode_CheckExact(arg):
            for letter in <str>arg:
                add_option(signature, ord(letter))
        else:
            add_option(signature, 2 if arg == Py_True else 3)
    return 0


cdef Signature signature_of(
    Gate *gate, PyObject *const *args, Py_ssize_t count, PyObject *names
) except *:
    """Hashes shapes, strides, dtypes and options. No address enters, so runs repeat exactly."""
    cdef Signature signature = Signature(gate.number, ~gate.number)
    context = get_value(context_variable)
    cdef PyObject *others[2]
    others[0], others[1] = <PyObject *>context, names
    add_arguments(&signature, gate, args, count, 0)
    add_arguments(&signature, gate, others, 2 if names else 1, 0)
    return signature


cdef inline Snooze *snooze_of(uint64_t signature) noexcept:
    return &snoozes[signature % SLOTS]


cdef Fallback SNOOZING = Fallback(), SNOOZING_EXCLUSIVELY = Fallback(exclusive=True)


cdef inline Fallback standing_verdict(Signature signature):
    cdef Snooze *snooze = snooze_of(signature.rough)
    if snooze.signature != signature.rough or snooze.calls <= 0:
        snooze = snooze_of(signature.exact)
        if snooze.signature != signature.exact or snooze.calls <= 0:
            return None
    snooze.calls -= 1
    return SNOOZING_EXCLUSIVELY if snooze.exclusive else SNOOZING


cdef object ask(Gate *gate, Signature signature, bint large, tuple args, dict kwargs):
    """Returns the handler's Fallback, or the result of the callable that it gave instead."""
    global inside, threaded_signature
    if threaded_signature == signature.rough:
        threaded_signature = 0
    inside += 1
    try:
        verdict = (<object>gate.handler)(args, kwargs, large)
        if type(verdict) is not Fallback:
            return verdict()
    finally:
        inside -= 1
    cdef Fallback fallback = verdict
    cdef uint64_t key = signature.rough if fallback.is_broad else signature.exact
    if fallback.snooze:
        snooze_of(key)[0] = Snooze(key, fallback.snooze, fallback.exclusive)
    return fallback


cdef inline int enter(Fallback fallback) noexcept:
    global inside
    inside += fallback.exclusive
    return 0


cdef inline int leave(Fallback fallback) except -1:
    global inside
    inside -= fallback.exclusive
    if fallback.done is not None:
        fallback.done()
    return 0


cdef object gated_call(
    Gate *gate, PyObject *target, PyObject *const *args, size_t flags, PyObject *names,
    PyObject *const *operands, Py_ssize_t positional,
):
    cdef Py_ssize_t count = positional + (PyTuple_GET_SIZE(names) if names else 0)
    cdef int grade = grade_of(gate, operands, count)
    if not (grade & LARGE or wide_open) or not enabled or inside:
        note_original(grade, VARIOUS)
        return gate.original(target, args, flags, names)
    cdef Signature signature = signature_of(gate, operands, count, names)
    cdef object verdict = standing_verdict(signature)
    if verdict is None:
        values = tuple([<object>operands[i] for i in range(count)])
        kwargs = dict(zip(<tuple>names, values[positional:])) if names else {}
        verdict = ask(gate, signature, grade & LARGE, values[:positional], kwargs)
        if type(verdict) is not Fallback:
            return verdict
    note_original(grade, signature.rough)
    enter(verdict)
    try:
        return gate.original(target, args, flags, names)
    finally:
        leave(verdict)


cdef object vector_call(PyObject *target, PyObject *const *args, size_t flags, PyObject *names):
    return gated_call(gate_of(target), target, args, flags, names, args, PyVectorcall_NARGS(flags))


cdef object by_tuple(PyObject *target, PyObject *const *args, size_t flags, PyObject *names):
    """The original of a builtin that takes a tuple, such as NumPy 2.0's `c_einsum`."""
    cdef Py_ssize_t count = PyVectorcall_NARGS(flags)
    values = tuple([<object>args[i] for i in range(count)])
    kwargs = {name: <object>args[count + i] for i, name in enumerate(<tuple>names)} if names else {}
    return tuple_call_slot(<object>target)[0](target, <PyObject *>values, <PyObject *>kwargs)


cdef object method_call(PyObject *array, PyObject *const *args, size_t count, PyObject *names):
    cdef PyObject *operands[MOST_ARGUMENTS]
    cdef size_t total = count + (PyTuple_GET_SIZE(names) if names else 0)
    if total >= MOST_ARGUMENTS:
        return method_gate.original(array, args, count, names)
    operands[0] = array
    for i in range(total):
        operands[i + 1] = args[i]
    return gated_call(method_gate, array, args, count, names, operands, count + 1)


cdef object tuple_call(PyObject *target, PyObject *args, PyObject *kwargs):
    cdef Gate *gate = gate_of(target)
    cdef TupleCall original = <TupleCall>gate_of(<PyObject *>target.ob_type).original
    cdef PyObject *operands[MOST_ARGUMENTS]
    cdef Py_ssize_t position = 0, count = PyTuple_GET_SIZE(args)
    if gate.target == NULL or count >= MOST_ARGUMENTS:
        return original(target, args, kwargs)
    for i in range(count):
        operands[i] = PyTuple_GET_ITEM(args, i)
    while kwargs and count + 2 <= MOST_ARGUMENTS:
        if not PyDict_Next(kwargs, &position, &operands[count], &operands[count + 1]):
            break
        count += 2
    cdef int grade = grade_of(gate, operands, count)
    if not (grade & LARGE or wide_open) or not enabled or inside:
        note_original(grade, VARIOUS)
        return original(target, args, kwargs)
    cdef Signature signature = signature_of(gate, operands, count, NULL)
    cdef object verdict = standing_verdict(signature)
    if verdict is None:
        verdict = ask(gate, signature, grade & LARGE, <tuple>args, <dict>kwargs if kwargs else {})
        if type(verdict) is not Fallback:
            return verdict
    note_original(grade, signature.rough)
    enter(verdict)
    try:
        return original(target, args, kwargs)
    finally:
        leave(verdict)


def attach(target, handler, type ndarray, str measure, double threshold, double threaded):
    """Put a gate into `target` for good. Raises TypeError where that is not possible."""
    global array_type, attached, method_gate
    cdef Gate *gate = gate_of(<PyObject *>target)
    cdef Call *slot = call_slot(target)
    cdef bint is_method = isinstance(target, MethodDescriptorType)
    cdef bint is_f2py = type(target).__name__ == "fortran"
    if gate.target != NULL or attached >= SLOTS // 2 or (is_method and method_gate != NULL):
        raise TypeError("it has no free gate")
    if type(target) is BuiltinFunctionType and slot[0] == NULL:
        slot[0] = <Call>by_tuple
    if not is_f2py and (slot == NULL or slot[0] == NULL):
        raise TypeError(f"a {type(target).__name__} has no call pointer")
    Py_INCREF(target)
    Py_INCREF(handler)
    array_type = <PyTypeObject *>ndarray
    attached += 1
    gate[0] = Gate(
        <PyObject *>target, <PyObject *>handler, NULL, threshold, threaded, MEASURES[measure],
        attached,
    )
    if is_f2py:
        # f2py's routines share their extension's type, whose entry keeps the original.
        gate = gate_of(<PyObject *>Py_TYPE(target))
        if gate.target == NULL:
            gate.target, gate.original = <PyObject *>Py_TYPE(target), <Call>tuple_call_slot(target)[0]
            tuple_call_slot(target)[0] = <TupleCall>tuple_call
    elif is_method:
        method_gate, gate.original, slot[0] = gate, slot[0], <Call>method_call
    else:
        gate.original, slot[0] = slot[0], <Call>vector_call
        if isinstance(target, FunctionType):
            stop_inlining(target)


cdef Call original_resize
cdef object resize_listener


cdef object announced_resize(PyObject *array, PyObject *const *a, size_t b, PyObject *c):
    resize_listener(<object>array)
    return original_resize(array, a, b, c)  # passed on as they came, whatever the convention


def announce_resize(method, listener):
    """Call `listener(array)` before each `ndarray.resize`."""
    global original_resize, resize_listener
    if not isinstance(method, MethodDescriptorType):
        raise TypeError("it is not a compiled method")
    resize_listener = listener
    if original_resize == NULL:
        original_resize, method_slot(method)[0] = method_slot(method)[0], <Call>announced_resize


def address(array):
    """Of an ndarray's first element. NumPy's own ways to tell take microseconds."""
    return <uintptr_t>(<Array *>array).data


def has_threaded_call_run():
    """Whether an original has run at its gate's `threaded` size, since this was last asked."""
    global threaded_call_ran
    answer, threaded_call_ran = threaded_call_ran, False
    return answer


def has_other_threaded_call_run():
    """Likewise, but not if all such calls were like the one whose handler is asking."""
    global threaded_signature
    answer, threaded_signature = threaded_signature != 0, 0
    return answer


def set_enabled(bint value):
    global enabled
    enabled = value


def is_enabled():
    return enabled


def set_context_variable(variable):
    """Its value is part of each call's signature. Must be set before the gates are enabled."""
    global context_variable
    context_variable = variable


def set_wide_open(bint value):
    """Pass calls of every size to their handlers."""
    global wide_open
    wide_open = value
    wake()


def wake():
    """End every snooze."""
    memset(snoozes, 0, sizeof(snoozes))
