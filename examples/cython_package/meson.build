project('kcov-example', 'c', 'cython')

py = import('python').find_installation(pure: false)
py.extension_module('kcov_example', 'kcov_example.pyx', install: true)
