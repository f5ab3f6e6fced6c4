# vector.c is compiled once per instruction set and precision; paths.c picks among them at run time.
# -march=native would break the wheel, and -ffast-math changes the arithmetic of the whole process.
paths = {'portable': ['-DVECTOR_BYTES=16']}
path_args = []
if host_machine.cpu_family() == 'x86_64' and host_machine.system() != 'windows'
  paths += {
    'avx2': ['-DVECTOR_BYTES=32', '-mavx2', '-mfma'],
    'avx512': ['-DVECTOR_BYTES=64', '-mavx512f', '-mavx512dq', '-mfma', '-mprefer-vector-width=512'],
  }
  path_args += '-DKCOV_X86'
  if get_option('emulate_avx512')
    paths += {'avx512': ['-DVECTOR_BYTES=64', '-Wno-psabi']}
    path_args += '-DKCOV_EMULATE_AVX512'
  endif
endif

arithmetic = meson.get_compiler('c').get_supported_arguments('-ffp-contract=fast', '-fno-math-errno')
vector_libraries = [
  static_library('paths', 'paths.c', c_args: path_args, gnu_symbol_visibility: 'hidden'),
]
foreach path, flags : paths
  foreach bits : ['32', '64']
    name = 'kcov_@0@_f@1@'.format(path, bits)
    vector_libraries += static_library(
      name,
      'vector.c',
      c_args: flags + arithmetic + ['-DREAL_BITS=' + bits, '-DROUTINES=' + name],
      gnu_symbol_visibility: 'hidden',
    )
  endforeach
endforeach
