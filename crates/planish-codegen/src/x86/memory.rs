//! Selects instructions that load and store vectors. None of them touches a byte that was not asked for.

use iced_x86::{Code, Code::*, Register};
use planish_kernel::{Address, Elem, StoreNarrow, Value};
use regalloc2::VReg;

use super::Selector;
use super::inst::Arg::{self, *};
use crate::backend::pieces;

/// `k2` to `k7`.
const KEPT_MASKS: usize = 6;

impl Selector<'_> {
    /// An AVX-512 mask with these bits, for the next instruction.
    pub(super) fn mask(&mut self, bits: u64) -> Arg {
        let masks = &mut self.isa.masks;
        if !masks.contains(&bits) && masks.len() < KEPT_MASKS {
            masks.push(bits);
        }
        if let Some(index) = masks.iter().position(|&mask| mask == bits) {
            return Mask(Register::K2 + index as u32);
        }
        self.emit(VEX_Kmovq_kr_km64, &[Fixed(Register::K1), Literal(bits.to_le_bytes().into())]);
        Mask(Register::K1)
    }

    pub(super) fn load(&mut self, elem: Elem, from: Address, lanes: usize) -> VReg {
        let (vex, evex) = match elem {
            Elem::I8 => (VEX_Vpmovsxbd_ymm_xmmm64, EVEX_Vpmovsxbd_zmm_k1z_xmmm128),
            Elem::U8 => (VEX_Vpmovzxbd_ymm_xmmm64, EVEX_Vpmovzxbd_zmm_k1z_xmmm128),
            Elem::I16 => (VEX_Vpmovsxwd_ymm_xmmm128, EVEX_Vpmovsxwd_zmm_k1z_ymmm256),
            Elem::F16 => (VEX_Vcvtph2ps_ymm_xmmm128, EVEX_Vcvtph2ps_zmm_k1z_ymmm256_sae),
            _ => (VEX_Vmovups_ymm_ymmm256, EVEX_Vmovups_zmm_k1z_zmmm512),
        };
        let sources = if lanes == self.cpu.lanes() {
            vec![self.address(from)]
        } else if elem.bytes() == 4 && lanes.is_power_of_two() {
            return self.load_whole(from, 4 * lanes);
        } else if self.isa.is_avx512 && elem.bytes() == 4 {
            vec![self.address(from), self.mask((1 << lanes) - 1), Zeroing]
        } else if self.isa.is_avx512 {
            // One masked instruction could load and widen, but Bochs lets it fault outside its mask.
            let bytes = lanes * elem.bytes();
            let code = if bytes <= 16 { EVEX_Vmovdqu8_xmm_k1z_xmmm128 } else { EVEX_Vmovdqu8_ymm_k1z_ymmm256 };
            let sources = [self.address(from), self.mask((1 << bytes) - 1), Zeroing];
            vec![Read(self.make(code, &sources))]
        } else if elem.bytes() == 4 {
            let mask: Vec<u32> = (0..8).map(|lane| if lane < lanes { u32::MAX } else { 0 }).collect();
            let sources = [Read(self.constant(&mask)), self.address(from)];
            return self.make(VEX_Vmaskmovps_ymm_ymm_m256, &sources);
        } else {
            vec![Read(self.load_pieces(from, lanes * elem.bytes()))]
        };
        self.either(vex, evex, &sources)
    }

    /// Loads 4, 8, 16 or 32 bytes, and clears the rest of the register.
    fn load_whole(&mut self, from: Address, bytes: usize) -> VReg {
        let (vex, evex) = match bytes {
            4 => (VEX_Vmovd_xmm_rm32, EVEX_Vmovd_xmm_rm32),
            8 => (VEX_Vmovq_xmm_xmmm64, EVEX_Vmovq_xmm_xmmm64),
            16 => (VEX_Vmovups_xmm_xmmm128, EVEX_Vmovups_xmm_k1z_xmmm128),
            _ => (VEX_Vmovups_ymm_ymmm256, EVEX_Vmovups_ymm_k1z_ymmm256),
        };
        let from = self.address(from);
        self.either(vex, evex, &[from])
    }

    fn load_pieces(&mut self, from: Address, bytes: usize) -> VReg {
        let whole = if bytes >= 4 { 1 << bytes.ilog2() } else { 0 };
        let first = if whole > 0 { self.load_whole(from, whole) } else { self.constant(&[0]) };
        pieces(bytes).filter(|&(_, offset)| offset >= whole).fold(first, |vector, (size, offset)| {
            let codes =
                [VEX_Vpinsrb_xmm_xmm_r32m8_imm8, VEX_Vpinsrw_xmm_xmm_r32m16_imm8, VEX_Vpinsrd_xmm_xmm_rm32_imm8];
            let sources = [Read(vector), self.address(from + offset), Imm((offset / size) as i64)];
            self.make(codes[size.ilog2() as usize], &sources)
        })
    }

    pub(super) fn broadcast(&mut self, from: Address) -> VReg {
        let from = self.address(from);
        self.either(VEX_Vbroadcastss_ymm_m32, EVEX_Vbroadcastss_zmm_k1z_xmmm32, &[from])
    }

    pub(super) fn broadcast_pair(&mut self, from: Address) -> VReg {
        let from = self.address(from);
        self.either(VEX_Vbroadcastsd_ymm_m64, EVEX_Vbroadcastsd_zmm_k1z_xmmm64, &[from])
    }

    pub(super) fn load_byte_pairs(&mut self, from: Address) -> VReg {
        let from = self.address(from);
        self.either(VEX_Vpmovsxbw_ymm_xmmm128, EVEX_Vpmovsxbw_zmm_k1z_ymmm256, &[from])
    }

    pub(super) fn pick_lanes(&mut self, from: Address, index: Value) -> VReg {
        let lower = self.load(Elem::I32, from, 16);
        let sources = [Read(self.reg(index)), self.address(from + 64)];
        self.update(EVEX_Vpermt2d_zmm_k1z_zmm_zmmm512b32, lower, &sources)
    }

    pub(super) fn gather(&mut self, from: Address, index: Value) -> VReg {
        let Memory { base, offset, .. } = self.address(from) else { unreachable!("an address is in memory") };
        let from = Memory { base, index: Some((self.reg(index), 4)), offset };
        let result = self.new_vector();
        let (code, mask) = match self.isa.is_avx512 {
            true => (EVEX_Vpgatherdd_zmm_k1_vm32z, Mask(Register::K1)),
            false => (VEX_Vpgatherdd_ymm_vm32y_ymm, WriteEarly(self.new_vector())),
        };
        self.emit(code, &[WriteEarly(result), from, mask]);
        result
    }

    pub(super) fn store(&mut self, elem: Elem, to: Address, value: Value, lanes: usize) {
        let mut vector = self.reg(value);
        if elem == Elem::F16 {
            let to_nearest = [Read(vector), Imm(0)];
            vector = self.either(VEX_Vcvtps2ph_xmmm128_ymm_imm8, EVEX_Vcvtps2ph_ymmm256_k1z_zmm_imm8_sae, &to_nearest);
        }
        self.store_bytes(to, vector, lanes * elem.bytes());
    }

    /// Stores the first `bytes` of a register.
    fn store_bytes(&mut self, to: Address, vector: VReg, bytes: usize) {
        if bytes >= 4 && bytes.is_power_of_two() {
            let (vex, evex) = match bytes {
                4 => (VEX_Vmovd_rm32_xmm, EVEX_Vmovd_rm32_xmm),
                8 => (VEX_Vmovq_xmmm64_xmm, EVEX_Vmovq_xmmm64_xmm),
                16 => (VEX_Vmovups_xmmm128_xmm, EVEX_Vmovups_xmmm128_k1z_xmm),
                32 => (VEX_Vmovups_ymmm256_ymm, EVEX_Vmovups_ymmm256_k1z_ymm),
                _ => (INVALID, EVEX_Vmovups_zmmm512_k1z_zmm),
            };
            self.store_with(self.isa.pick(vex, evex), to, vector, None);
        } else if self.isa.is_avx512 {
            let code = match bytes {
                ..16 => EVEX_Vmovdqu8_xmmm128_k1z_xmm,
                16..32 => EVEX_Vmovdqu8_ymmm256_k1z_ymm,
                _ => EVEX_Vmovdqu8_zmmm512_k1z_zmm,
            };
            let mask = self.mask((1 << bytes) - 1);
            self.store_with(code, to, vector, Some(mask));
        } else if bytes > 16 {
            // Masked stores are slow on AMD's CPUs.
            self.store_bytes(to, vector, 16);
            let upper = self.make(VEX_Vextracti128_xmmm128_ymm_imm8, &[Read(vector), Imm(1)]);
            self.store_bytes(to + 16, upper, bytes - 16);
        } else {
            for (size, offset) in pieces(bytes) {
                if offset == 0 && size >= 4 {
                    self.store_bytes(to, vector, size);
                } else {
                    let codes = [VEX_Vpextrb_r32m8_xmm_imm8, VEX_Vpextrw_r32m16_xmm_imm8, VEX_Vpextrd_rm32_xmm_imm8];
                    let lane = Imm((offset / size) as i64);
                    self.store_with(codes[size.ilog2() as usize], to + offset, vector, Some(lane));
                }
            }
        }
    }

    fn store_with(&mut self, code: Code, to: Address, vector: VReg, last: Option<Arg>) {
        let args: Vec<Arg> = [self.address(to), Read(vector)].into_iter().chain(last).collect();
        self.emit(code, &args);
    }

    pub(super) fn store_narrow(&mut self, store: &StoreNarrow) {
        let per_register = 4 / store.elem.bytes();
        for (index, values) in store.values.chunks(per_register).enumerate() {
            let first_lane = index * per_register * self.cpu.lanes();
            let lanes = (store.lanes - first_lane).min(values.len() * self.cpu.lanes());
            let packed = self.pack(store, values);
            let clamped = self.clamp(store, packed);
            // The first four lanes are in place already.
            let ordered = if lanes > 4 { self.restore_order(store.elem, clamped) } else { clamped };
            self.store_bytes(store.to + first_lane * store.elem.bytes(), ordered, lanes * store.elem.bytes());
        }
    }

    /// Narrows up to a register's worth of vectors with saturation, adding the store's offset on 16 bits.
    fn pack(&mut self, store: &StoreNarrow, values: &[Value]) -> VReg {
        let ends = |vregs: &[VReg]| [Read(vregs[0]), Read(vregs[vregs.len() - 1])];
        let mut words = Vec::new();
        for pair in values.chunks(2) {
            let pair: Vec<VReg> = pair.iter().map(|&value| self.reg(value)).collect();
            let mut packed =
                self.either(VEX_Vpackssdw_ymm_ymm_ymmm256, EVEX_Vpackssdw_zmm_k1z_zmm_zmmm512b32, &ends(&pair));
            if store.add != 0 {
                let sources = [Read(packed), self.repeated(&store.add.to_le_bytes())];
                packed = self.either(VEX_Vpaddsw_ymm_ymm_ymmm256, EVEX_Vpaddsw_zmm_k1z_zmm_zmmm512, &sources);
            }
            words.push(packed);
        }
        match store.elem {
            Elem::I8 => self.either(VEX_Vpacksswb_ymm_ymm_ymmm256, EVEX_Vpacksswb_zmm_k1z_zmm_zmmm512, &ends(&words)),
            Elem::U8 => self.either(VEX_Vpackuswb_ymm_ymm_ymmm256, EVEX_Vpackuswb_zmm_k1z_zmm_zmmm512, &ends(&words)),
            _ => words[0],
        }
    }

    /// Applies the bounds that saturation has not.
    fn clamp(&mut self, store: &StoreNarrow, mut packed: VReg) -> VReg {
        let codes = match store.elem {
            Elem::I8 => [
                (VEX_Vpmaxsb_ymm_ymm_ymmm256, EVEX_Vpmaxsb_zmm_k1z_zmm_zmmm512),
                (VEX_Vpminsb_ymm_ymm_ymmm256, EVEX_Vpminsb_zmm_k1z_zmm_zmmm512),
            ],
            Elem::U8 => [
                (VEX_Vpmaxub_ymm_ymm_ymmm256, EVEX_Vpmaxub_zmm_k1z_zmm_zmmm512),
                (VEX_Vpminub_ymm_ymm_ymmm256, EVEX_Vpminub_zmm_k1z_zmm_zmmm512),
            ],
            _ => [
                (VEX_Vpmaxsw_ymm_ymm_ymmm256, EVEX_Vpmaxsw_zmm_k1z_zmm_zmmm512),
                (VEX_Vpminsw_ymm_ymm_ymmm256, EVEX_Vpminsw_zmm_k1z_zmm_zmmm512),
            ],
        };
        let (least, most) = store.elem.narrow_range().expect("the verifier wants a narrow element");
        for ((vex, evex), (bound, limit)) in codes.into_iter().zip([(store.min, least), (store.max, most)]) {
            if bound != limit {
                let sources = [Read(packed), self.repeated(&bound.to_le_bytes()[..store.elem.bytes()])];
                packed = self.either(vex, evex, &sources);
            }
        }
        packed
    }

    /// Packing works within 128 bits, so each 128 bits hold four lanes of every packed vector in turn.
    pub(super) fn restore_order(&mut self, elem: Elem, packed: VReg) -> VReg {
        if elem == Elem::I16 && !self.isa.is_avx512 {
            return self.make(VEX_Vpermq_ymm_ymmm256_imm8, &[Read(packed), Imm(0b11_01_10_00)]);
        }
        let (groups, size) = (self.cpu.lanes() as u32 / 4, elem.bytes() as u32);
        let source = |place: u32| place / size % groups * 4 + place / size / groups * size + place % size;
        let order = self.constant(&(0..4 * groups).map(source).collect::<Vec<_>>());
        self.either(VEX_Vpermd_ymm_ymm_ymmm256, EVEX_Vpermd_zmm_k1z_zmm_zmmm512b32, &[Read(order), Read(packed)])
    }
}
