//! TensorFlow's functions in each library, by what they do.

use gpumem_frameworks::tensorflow::symbols::{HELPERS, HOOKS, Helper, ROLES, Role};
use gpumem_sys::loader::{self, Code};

use crate::library::{Libraries, Library, MAX_HELPERS, MAX_HOOKS, Names};

pub static LIBRARIES: Libraries = Libraries::new();
pub const NAMES: Names = {
    assert!(HOOKS.len() <= MAX_HOOKS && HELPERS.len() <= MAX_HELPERS);
    Names { hooks: HOOKS, helpers: HELPERS }
};

impl Library {
    #[inline]
    pub fn code_of_helper(&self, helper: Helper) -> Option<Code> {
        self.helper_at(helper as usize)
    }

    #[inline]
    pub fn has(&self, helper: Helper) -> bool {
        self.code_of_helper(helper).is_some()
    }

    /// # Safety
    /// `F` is the helper's type.
    pub unsafe fn helper<F: Copy>(&self, helper: Helper) -> Option<F> {
        // SAFETY: the caller's contract.
        Some(unsafe { loader::as_function(self.code_of_helper(helper)?) })
    }

    /// The original that has a role.
    pub fn code_of(&self, role: Role) -> Option<Code> {
        (0..ROLES.len()).filter(|&hook| ROLES[hook] == role).find_map(|hook| self.original(hook))
    }

    /// # Safety
    /// `F` is the type of the original that has this role.
    pub unsafe fn hooked<F: Copy>(&self, role: Role) -> Option<F> {
        // SAFETY: the caller's contract.
        Some(unsafe { loader::as_function(self.code_of(role)?) })
    }
}
