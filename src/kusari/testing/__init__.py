"""Helpers for the test suites of models and libraries. Only `attr` needs pytest."""

from kusari.gradient_check import assert_allclose
from kusari.testing import attr, backend, condition
from kusari.testing.backend import BackendConfig, inject_backend_tests
from kusari.testing.cases import (
    FunctionTestCase,
    FunctionTestError,
    InitializerArgument,
    LinkInitializersTestCase,
    LinkTestCase,
    LinkTestError,
)
from kusari.testing.distributions import distribution_unittest
from kusari.testing.helpers import (
    assert_warns,
    generate_matrix,
    get_trainer_with_mock_updater,
    patch,
    run_module,
    save_and_load,
    save_and_load_hdf5,
    save_and_load_npz,
    with_requires,
    without_requires,
)
from kusari.testing.parameterized import (
    from_pytest_parameterize,
    parameterize,
    parameterize_pytest,
    product,
    product_dict,
)
from kusari.testing.seeding import fix_random, generate_seed
from kusari.testing.unary import unary_math_function_unittest

__all__ = [
    "BackendConfig",
    "FunctionTestCase",
    "FunctionTestError",
    "InitializerArgument",
    "LinkInitializersTestCase",
    "LinkTestCase",
    "LinkTestError",
    "assert_allclose",
    "assert_warns",
    "attr",
    "backend",
    "condition",
    "distribution_unittest",
    "fix_random",
    "from_pytest_parameterize",
    "generate_matrix",
    "generate_seed",
    "get_trainer_with_mock_updater",
    "inject_backend_tests",
    "parameterize",
    "parameterize_pytest",
    "patch",
    "product",
    "product_dict",
    "run_module",
    "save_and_load",
    "save_and_load_hdf5",
    "save_and_load_npz",
    "unary_math_function_unittest",
    "with_requires",
    "without_requires",
]
