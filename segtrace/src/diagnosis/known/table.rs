//! What is known of libraries, the most specific first. `tests/live/causes` provokes each row
//! with the real library.

use super::Row;
use super::Sign::*;
use crate::report::Cause::{self, *};

const GAVE_UP: &[Cause] = &[Abort, AbruptExit, Assertion, CppException];
const BAD_POINTER: &[Cause] =
    &[NullDereference, InvalidAddress, BadJump, WriteToReadOnly, HeapCorruption];

pub(super) const ROWS: &[Row] = &[
    // Python and the loader.
    Row {
        signs: &[Is(GAVE_UP), Said(&["could not acquire lock for"])],
        instead: None,
        meaning: "A daemon thread was inside a read or write of that stream when the script ended.",
        advice: "stop and join that thread before the script ends, or have it use os.read and os.write, which take no lock.",
    },
    Row {
        signs: &[Is(&[AbruptExit]), Said(&["symbol lookup error"])],
        instead: Some((
            VersionMismatch,
            "Version mismatch: a library called a function that no loaded library has.",
        )),
        meaning: "It was built against another version of the library that should have that function.",
        advice: "rebuild or reinstall it against what is installed, and check LD_LIBRARY_PATH and LD_PRELOAD for a stray copy.",
    },
    Row {
        signs: &[Is(&[CppException]), Said(&["Tried to call pure virtual function"])],
        instead: None,
        meaning: "C++ still held an object whose Python half, which has that method, had been freed.",
        advice: "keep a Python reference to the object for as long as C++ uses it (pybind11's keep_alive does).",
    },
    // PyTorch.
    Row {
        signs: &[CompiledBy("torch.compile"), Said(&["index out of bounds"])],
        instead: None,
        meaning: "An index in the data, such as a token or a label, lies outside the tensor that it indexes.",
        advice: "check the indices against that size. With TORCHDYNAMO_DISABLE=1 it is an IndexError at the very line.",
    },
    Row {
        signs: &[
            Is(BAD_POINTER),
            Module(&["/libtorch_"]),
            Within("torch::autograd::Engine::evaluate_function"),
        ],
        instead: None,
        meaning: "The backward pass trusts what the forward pass saved. Autograd does not notice a change that is made \
                  through .data, .numpy() or a storage.",
        advice: "check the indices and shapes given to the operation that this is the backward of, and that nothing \
                 changed or freed its tensors before backward().",
    },
    Row {
        signs: &[
            Is(&[NullDereference]),
            Module(&["/libtorch_cpu"]),
            Within("TensorIteratorBase::serial_for_each"),
        ],
        instead: None,
        meaning: "A tensor had a shape but no memory, as after its storage was resized to 0 by sharding or offloading.",
        advice: "gather or restore the parameter before it is used, and look for untyped_storage().size() == 0.",
    },
    // numba.
    Row {
        signs: &[Said(&["fork() called from a process already using GNU OpenMP"]), Forked],
        instead: None,
        meaning: "The parent had run a parallel numba function before the fork, and GNU OpenMP's threads do not survive one.",
        advice: "start workers with the \"spawn\" method, or set NUMBA_THREADING_LAYER=workqueue or tbb.",
    },
    Row {
        signs: &[Is(GAVE_UP), Said(&["Concurrent access has been detected"])],
        instead: None,
        meaning: "Two threads ran parallel numba functions at once, or one such function called another.",
        advice: "set NUMBA_THREADING_LAYER=omp or tbb, or call them from one thread at a time.",
    },
    Row {
        signs: &[CompiledBy("numba"), Is(BAD_POINTER)],
        instead: None,
        meaning: "numba does not check indices.",
        advice: "run it with NUMBA_BOUNDSCHECK=1, which makes a bad index an IndexError, or with NUMBA_DISABLE_JIT=1.",
    },
    // JAX.
    Row {
        signs: &[Is(GAVE_UP), Said(&["flag in XLA_FLAGS", "flags in XLA_FLAGS"])],
        instead: None,
        meaning: "XLA's flags come and go between releases.",
        advice: "remove that flag from XLA_FLAGS, which a container's image or a job script may set.",
    },
    // BLAS and OpenMP.
    Row {
        signs: &[Is(BAD_POINTER), Running("openblas"), Warned("precompiled NUM_THREADS exceeded")],
        instead: None,
        meaning: "More threads were inside OpenBLAS at once than it was built for, as it warned on stderr.",
        advice: "call NumPy, SciPy or scikit-learn from fewer threads at once, and set OPENBLAS_NUM_THREADS=1 for them.",
    },
    Row {
        signs: &[Is(GAVE_UP), Said(&["OMP: Error #15"])],
        instead: Some((
            VersionMismatch,
            "Version mismatch: two packages each brought their own OpenMP runtime.",
        )),
        meaning: "Intel's and LLVM's runtimes refuse to start beside another copy.",
        advice: "install those packages from one source, such as conda-forge. KMP_DUPLICATE_LIB_OK=TRUE only hides it.",
    },
    Row {
        signs: &[Is(&[AbruptExit]), Within("_gfortran_stop_")],
        instead: None,
        meaning: "That is Fortran's STOP, with which numerical code refuses its input. Its reason goes to stdout.",
        advice: "check the arguments of that call for an empty range, a size of 0, NaN or infinity.",
    },
    // Data.
    Row {
        signs: &[Is(&[MappedFileTruncated]), File(&[".mdb", "lmdb"])],
        instead: None,
        meaning: "LMDB trusts the size that its header gives.",
        advice: "copy or download the database again, and compare its size with the original's.",
    },
    Row {
        signs: &[Is(&[MappedFileTruncated]), File(&[".arrow", ".feather"])],
        instead: None,
        meaning: "Arrow and `datasets` read such a file in place, for as long as its table lives.",
        advice: "save to a new name or folder, and do not let another process rebuild a cache that is in use.",
    },
    Row {
        signs: &[Said(&["memory allocation of"]), Module(&["/tokenizers/"]), WithinLimits],
        instead: None,
        meaning: "Such a size usually comes from padding, which tokenizers does to any length that it is given.",
        advice: "pass a max_length that the model can take.",
    },
    Row {
        signs: &[Said(&["memory allocation of"]), Module(&["/tokenizers/"])],
        instead: None,
        meaning: "tokenizers needs many times a text's size while it works on it.",
        advice: "give it the text in pieces, such as lines or documents, and fewer of them at once.",
    },
    Row {
        signs: &[Is(BAD_POINTER), Module(&["/scipy/sparse/_sparsetools"])],
        instead: None,
        meaning: "SciPy trusts the indices of a sparse matrix that was built from arrays.",
        advice: "call .check_format(full_check=True) on it, and compare its shape with its largest index.",
    },
    Row {
        signs: &[Is(GAVE_UP), Said(&["HDF5 library version mismatched"])],
        instead: Some((
            VersionMismatch,
            "Version mismatch: code that was built for one HDF5 has loaded another.",
        )),
        meaning: "HDF5 compares its version with that of the headers that its caller was built with.",
        advice: "install h5py, netCDF4 and HDF5 from one source, and check LD_LIBRARY_PATH for another HDF5.",
    },
    // Images and video.
    Row {
        signs: &[Is(GAVE_UP), Said(&["async_lock failed"])],
        instead: None,
        meaning: "Two threads used one video reader at once, which FFmpeg does not allow.",
        advice: "give each thread its own reader, or put a lock around every use of it.",
    },
    Row {
        signs: &[Is(GAVE_UP), Said(&["Qt platform plugin", "could not connect to display"])],
        instead: None,
        meaning: "Something tried to open a window, as cv2.imshow does, and Qt found no display or no plugin for it.",
        advice: "save images to files instead. On a host without a screen, use opencv-python-headless and MPLBACKEND=Agg.",
    },
    Row {
        signs: &[
            Is(BAD_POINTER),
            Module(&[
                "/libjpeg",
                "/libturbojpeg",
                "/libpng",
                "/libtiff",
                "/libwebp",
                "/libopenjp2",
                "/libavcodec",
                "/libavformat",
                "/libswscale",
            ]),
        ],
        instead: None,
        meaning: "A decoder fails so on a damaged file, or on a reader that is closed or shared by threads.",
        advice: "check that the file is still open and that each thread has its own reader. Then log each file's \
                 name before it is decoded, and try the last one alone.",
    },
    // Any library.
    Row {
        signs: &[
            Is(&[InvalidAddress, StackOverflow]),
            Said(&["RuntimeWarning: invalid value encountered", "RuntimeWarning: divide by zero"]),
        ],
        instead: None,
        meaning: "NumPy had just warned of NaN or infinity, which native code can turn into a wild index or an endless recursion.",
        advice: "check that call's input for NaN, infinity and constant columns, and then its shapes and indices.",
    },
];
