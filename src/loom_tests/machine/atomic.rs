//! The subset of `core::sync::atomic` that the allocator uses, with the same layouts.

use std::cell::UnsafeCell;
use std::sync::atomic::Ordering::{self, Relaxed};

use super::memory::{self, Location};

pub type AtomicBool = Atomic<bool>;
pub type AtomicU8 = Atomic<u8>;
pub type AtomicU16 = Atomic<u16>;
pub type AtomicU32 = Atomic<u32>;
pub type AtomicU64 = Atomic<u64>;
pub type AtomicUsize = Atomic<usize>;
pub type AtomicPtr<T> = Atomic<*mut T>;

pub fn fence(order: Ordering) {
    if memory::is_tracking() {
        loom::sync::atomic::fence(order);
    }
}

pub trait Bits: Copy {
    fn to_bits(self) -> u64;
    fn from_bits(bits: u64) -> Self;
}

macro_rules! impl_bits {
    ($(<$($parameter:ident)?> $type:ty: $from_bits:expr;)+) => {$(
        impl<$($parameter)?> Bits for $type {
            fn to_bits(self) -> u64 {
                self as _
            }

            fn from_bits(bits: u64) -> Self {
                $from_bits(bits)
            }
        }
    )+};
}
impl_bits! {
    <> bool: |bits| bits != 0;
    <> u8: |bits| bits as u8;
    <> u16: |bits| bits as u16;
    <> u32: |bits| bits as u32;
    <> u64: |bits| bits;
    <> usize: |bits| bits as usize;
    <T> *mut T: |bits| bits as *mut T;
}

#[derive(Default)]
#[repr(transparent)]
pub struct Atomic<T>(UnsafeCell<T>);

// SAFETY: only one OS thread runs the allocator, so accesses never race.
unsafe impl<T> Sync for Atomic<T> {}
// SAFETY: `T` is an integer, a `bool` or a raw pointer, which `core`'s atomics also send.
unsafe impl<T> Send for Atomic<T> {}

impl<T: Bits> Atomic<T> {
    pub const fn new(value: T) -> Self {
        Self(UnsafeCell::new(value))
    }

    /// # Safety
    /// `pointer` must be aligned and valid for reads and writes for `'a`.
    pub unsafe fn from_ptr<'a>(pointer: *mut T) -> &'a Self {
        // SAFETY: `pointer` is valid for `'a`, and `Self` has the layout of `T`.
        unsafe { &*pointer.cast() }
    }

    pub const fn as_ptr(&self) -> Pointer<'_, T> {
        Pointer(self)
    }

    fn location(&self) -> Location {
        // SAFETY: every caller drops the result while it still borrows `self`.
        unsafe { Location::new(self.0.get() as usize, size_of::<T>()) }
    }

    pub fn load(&self, order: Ordering) -> T {
        T::from_bits(self.location().load(order))
    }

    pub fn store(&self, value: T, order: Ordering) {
        self.location().store(value.to_bits(), order);
    }

    pub fn swap(&self, value: T, order: Ordering) -> T {
        T::from_bits(self.location().swap(value.to_bits(), order))
    }

    pub fn compare_exchange(&self, old: T, new: T, success: Ordering, failure: Ordering) -> Result<T, T> {
        let found = self.location().compare_and_swap(old.to_bits(), new.to_bits(), success, failure);
        if found == old.to_bits() { Ok(old) } else { Err(T::from_bits(found)) }
    }

    pub fn fetch_update(
        &self,
        success: Ordering,
        failure: Ordering,
        mut transform: impl FnMut(T) -> Option<T>,
    ) -> Result<T, T> {
        let mut old = self.load(failure);
        while let Err(found) = self.compare_exchange(old, transform(old).ok_or(old)?, success, failure) {
            old = found;
        }
        Ok(old)
    }
}

macro_rules! impl_fetch_operations {
    ($($name:ident: $operation:expr;)+) => {
        impl<T: Bits> Atomic<T> {$(
            pub fn $name(&self, value: T, order: Ordering) -> T {
                let transform = |old| T::from_bits($operation(old, value.to_bits())).to_bits();
                T::from_bits(self.location().fetch_update(order, transform))
            }
        )+}
    };
}
impl_fetch_operations! {
    fetch_add: u64::wrapping_add;
    fetch_sub: u64::wrapping_sub;
    fetch_max: u64::max;
    fetch_and: std::ops::BitAnd::bitand;
    fetch_or: std::ops::BitOr::bitor;
    fetch_xor: std::ops::BitXor::bitxor;
}

/// The result of `as_ptr`. The fast paths' plain accesses compile to relaxed ones, and are modelled so.
/// Its `unsafe` methods have no preconditions: they only match the signatures of a raw pointer's.
pub struct Pointer<'a, T>(&'a Atomic<T>);

impl<T: Bits> Pointer<'_, T> {
    pub const fn cast<U>(self) -> *mut U {
        self.0.0.get().cast()
    }

    pub unsafe fn read(self) -> T {
        self.0.load(Relaxed)
    }

    pub unsafe fn read_volatile(self) -> T {
        self.0.load(Relaxed)
    }

    pub unsafe fn write_volatile(self, value: T) {
        self.0.store(value, Relaxed);
    }
}
