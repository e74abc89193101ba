//! The rule for unwinding from a function to its caller, derived once from its module's `.eh_frame`.
//!
//! This uses gimli directly, because the unwinders built on it allocate.

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, EndianSlice, NativeEndian, Operation, Register,
    RegisterRule, UnwindContext, UnwindContextStorage, UnwindExpression, UnwindSection, UnwindTableRow,
};

use super::arch::{DWARF_REGISTERS, Registers};
use super::modules::Module;

const ADDRESS_SIZE: u8 = size_of::<usize>() as u8;

pub struct Storage;

impl UnwindContextStorage<usize> for Storage {
    /// Enough for a signal frame, which saves every register.
    type Rules = [(Register, RegisterRule<usize>); 34];
    type Stack = [UnwindTableRow<usize, Self>; 4];
}

pub type Context = UnwindContext<usize, Storage>;

#[derive(Clone, Copy, PartialEq, bytemuck::Zeroable)]
#[repr(u8)]
pub enum Base {
    /// The value is not saved.
    None,
    Sp,
    Fp,
    /// The caller's stack pointer.
    Cfa,
}

#[derive(Clone, Copy, bytemuck::Zeroable)]
#[repr(C, packed)]
pub struct RegisterOffset {
    pub base: Base,
    offset: i32,
}

impl RegisterOffset {
    const NONE: Self = Self { base: Base::None, offset: 0 };

    fn new(base: Base, offset: i64) -> Option<Self> {
        Some(Self { base, offset: offset.try_into().ok()? })
    }

    fn from_register(register: Register, offset: i64) -> Option<Self> {
        match DWARF_REGISTERS {
            [_, sp, _] if register == sp => Self::new(Base::Sp, offset),
            [_, _, fp] if register == fp => Self::new(Base::Fp, offset),
            _ => None,
        }
    }

    #[inline(always)]
    pub fn address(self, registers: &Registers, cfa: usize) -> usize {
        let base = match self.base {
            Base::Sp => registers.sp,
            Base::Fp => registers.fp,
            _ => cfa,
        };
        base.wrapping_add_signed(self.offset as isize)
    }
}

/// A zeroed value is the rule of an outermost frame.
#[derive(Clone, Copy, bytemuck::Zeroable)]
pub struct Rule {
    pub cfa: RegisterOffset,
    /// `cfa` is the address of the CFA, as in a signal frame or a frame that realigns the stack.
    pub cfa_is_indirect: bool,
    pub return_address: RegisterOffset,
    /// `NONE` if the function does not modify the frame pointer.
    pub saved_fp: RegisterOffset,
    /// The return address is that of an interrupted instruction, not the one after a call.
    pub is_signal: bool,
}

impl Rule {
    /// For code with no unwind information, such as a JIT's.
    pub const FRAME_POINTER: Self = Self {
        cfa: RegisterOffset { base: Base::Fp, offset: 16 },
        cfa_is_indirect: false,
        return_address: RegisterOffset { base: Base::Fp, offset: 8 },
        saved_fp: RegisterOffset { base: Base::Fp, offset: 0 },
        is_signal: false,
    };

    #[inline(always)]
    pub fn reads_fp(&self) -> bool {
        self.cfa.base == Base::Fp || self.return_address.base == Base::Fp || self.saved_fp.base == Base::Fp
    }

    /// Returns the rule at `address`, if `module` has one that needs only the registers in `Registers`.
    /// Calls `on_saved` with the offset of each saved register from the caller's stack pointer.
    pub fn find(
        module: &Module,
        address: usize,
        context: &mut Context,
        mut on_saved: impl FnMut(i64),
    ) -> Option<Self> {
        let bases = BaseAddresses::default().set_eh_frame_hdr(module.eh_frame_hdr as u64);
        let header = EhFrameHdr::new(module.bytes_from(module.eh_frame_hdr)?, NativeEndian);
        let header = header.parse(&bases, ADDRESS_SIZE).ok()?;
        let start = header.eh_frame_ptr().direct().ok()?;
        let section = EhFrame::new(module.bytes_from(start as usize)?, NativeEndian);
        let (bases, table) = (bases.set_eh_frame(start), header.table()?);
        let entry = table.fde_for_address(&section, &bases, address as u64, EhFrame::cie_from_offset).ok()?;
        let row = entry.unwind_info_for_address(&section, &bases, context, address as u64).ok()?;

        for (_, rule) in row.registers() {
            if let RegisterRule::Offset(offset) = rule {
                on_saved(*offset);
            }
        }

        // The expressions that compilers emit are a register and an offset, perhaps dereferenced.
        let parse_expression = |expression: &UnwindExpression<usize>| {
            let bytecode = expression.get::<EndianSlice<NativeEndian>, _>(&section).ok()?;
            let mut operations = bytecode.operations(entry.cie().encoding());
            let Operation::RegisterOffset { register, offset, .. } = operations.next().ok()?? else {
                return None;
            };
            let is_indirect = match (operations.next().ok()?, operations.next().ok()?) {
                (None, _) => false,
                (Some(Operation::Deref { .. }), None) => true,
                _ => return None,
            };
            Some((RegisterOffset::from_register(register, offset)?, is_indirect))
        };
        let find_slot = |register| match row.register(register) {
            Some(RegisterRule::Offset(offset)) => RegisterOffset::new(Base::Cfa, offset),
            Some(RegisterRule::Expression(expression)) => {
                parse_expression(&expression).and_then(|(slot, is_indirect)| (!is_indirect).then_some(slot))
            }
            _ => Some(RegisterOffset::NONE),
        };
        let (cfa, cfa_is_indirect) = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                (RegisterOffset::from_register(*register, *offset)?, false)
            }
            CfaRule::Expression(expression) => parse_expression(expression)?,
        };
        let [return_address, _, fp] = DWARF_REGISTERS;
        Some(Self {
            cfa,
            cfa_is_indirect,
            return_address: find_slot(return_address)?,
            saved_fp: find_slot(fp)?,
            is_signal: entry.is_signal_trampoline(),
        })
    }
}
