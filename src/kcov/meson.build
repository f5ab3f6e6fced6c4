subdir('native')

# SciPy 1.18 names the integer type of its BLAS; earlier versions take int.
names_blas_int = meson.get_compiler('cython').compiles(
  'from scipy.linalg.cython_blas cimport blas_int', name: 'SciPy exports blas_int')
configure_file(
  input: 'native/blas_int.pxi.in',
  output: 'blas_int.pxi',
  configuration: {
    'INT': names_blas_int ? 'from scipy.linalg.cython_blas cimport blas_int' : 'ctypedef int blas_int',
    'BINT': names_blas_int ? 'from scipy.linalg.cython_blas cimport blas_bint' : 'ctypedef bint blas_bint',
  },
)

py.extension_module(
  '_core',
  '_core.pyx',
  cython_args: [
    '-I', meson.current_build_dir(),
    '-X', 'boundscheck=' + (get_option('bounds_checks') ? 'True' : 'False'),
  ],
  include_directories: 'native',
  link_with: vector_libraries,
  limited_api: '3.11',
  subdir: 'kcov',
  install: true,
)

# The whole folder is installed, so that no new module can be left out of the wheel.
install_subdir(
  '.',
  install_dir: py.get_install_dir() / 'kcov',
  install_tag: 'python-runtime',
  exclude_directories: ['native', '__pycache__'],
  exclude_files: ['meson.build', '_core.pyx'],
)
