project(
  'kcov', 'c', 'cython',
  version: '0.3.0',
  meson_version: '>=1.3',
  default_options: ['buildtype=release', 'c_std=c11'],
)

py = import('python').find_installation(pure: false)
subdir('src/kcov')
