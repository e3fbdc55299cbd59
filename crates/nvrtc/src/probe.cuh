// Describes types as text, at compile time, for `signature.rs`. There is a line for each parameter or leaf field:
//
//     KIND SIZE COUNT = SPELLING]
//
// KIND is i(nteger), u(nsigned), f(loat), b(ool), p(ointer), a(ggregate) or o(paque). COUNT is the length of an
// array, else 1. The line of a pointer is followed by one for its pointee.
//
// The text leaves the compiler packed into the mangled name of a `carrier_` kernel, which takes no code generation.
// Offsets are not constant expressions, so they leave as a table of addresses in the PTX.
// Names end in an underscore to stay clear of the user's macros.
namespace graphlaunch_probe {

using word_ = unsigned long long;

// Writes text into words, or only counts it if it has no room.
template <word_ Words_> struct text_ {
    word_ words_[Words_ + 1] = {};
    word_ length_ = 0;

    __host__ __device__ constexpr void put_(char c_) {
        if (length_ / 8 + 1 <= Words_) words_[length_ / 8] |= word_((unsigned char)c_) << (length_ % 8 * 8);
        ++length_;
    }
    __host__ __device__ constexpr void number_(word_ n_) {
        if (n_ >= 10) number_(n_ / 10);
        put_(char('0' + n_ % 10));
    }
    __host__ __device__ constexpr void field_(word_ n_) { number_(n_), put_(' '); }
};

template <class T_> struct bare_ { using type_ = T_; };
template <class T_> struct bare_<const T_> : bare_<T_> {};
template <class T_> struct bare_<volatile T_> : bare_<T_> {};
template <class T_> struct bare_<const volatile T_> : bare_<T_> {};

// An array of any rank as a run of elements.
template <class T_> struct run_ {
    using element_ = typename bare_<T_>::type_;
    static constexpr word_ count_ = 1;
};
template <class T_, decltype(sizeof 0) N_> struct run_<T_[N_]> {
    using element_ = typename run_<T_>::element_;
    static constexpr word_ count_ = N_ * run_<T_>::count_;
};

template <class T_> struct traits_ { static constexpr char kind_ = 'o'; };
#define GRAPHLAUNCH_KIND(type_, letter_) \
    template <> struct traits_<type_> { static constexpr char kind_ = letter_; };
GRAPHLAUNCH_KIND(bool, 'b')
GRAPHLAUNCH_KIND(char, char(-1) < 0 ? 'i' : 'u')
GRAPHLAUNCH_KIND(wchar_t, wchar_t(-1) < 0 ? 'i' : 'u')
GRAPHLAUNCH_KIND(char16_t, 'u')
GRAPHLAUNCH_KIND(char32_t, 'u')
GRAPHLAUNCH_KIND(signed char, 'i')
GRAPHLAUNCH_KIND(short, 'i')
GRAPHLAUNCH_KIND(int, 'i')
GRAPHLAUNCH_KIND(long, 'i')
GRAPHLAUNCH_KIND(long long, 'i')
GRAPHLAUNCH_KIND(unsigned char, 'u')
GRAPHLAUNCH_KIND(unsigned short, 'u')
GRAPHLAUNCH_KIND(unsigned, 'u')
GRAPHLAUNCH_KIND(unsigned long, 'u')
GRAPHLAUNCH_KIND(unsigned long long, 'u')
GRAPHLAUNCH_KIND(float, 'f')
GRAPHLAUNCH_KIND(double, 'f')
template <class T_> struct traits_<T_*> {
    static constexpr char kind_ = 'p';
    using pointee_ = typename run_<T_>::element_;
};
// `__restrict__` is a qualifier that survives on fields.
template <class T_> struct bare_<T_* __restrict__> { using type_ = T_*; };

template <class T_> __host__ __device__ constexpr char kind_of_() {
    if constexpr (__is_enum(T_)) return traits_<__underlying_type(T_)>::kind_;
    else return traits_<T_>::kind_;
}

template <class T_> constexpr bool reflectable_ = __is_class(T_) && __is_aggregate(T_);

template <class T_> __host__ __device__ constexpr const char* spelling_() { return __PRETTY_FUNCTION__; }

template <class T_, class Text_>
__host__ __device__ constexpr void line_(Text_& out_, char kind_, word_ size_, word_ count_) {
    out_.put_(kind_), out_.put_(' '), out_.field_(size_), out_.field_(count_);
    const char* c_ = spelling_<T_>();
    while (*c_ && *c_ != '=') ++c_;
    for (; *c_; ++c_) out_.put_(*c_);
    out_.put_('\n');
}

template <class T_, class Text_> __host__ __device__ constexpr void describe_(Text_& out_, word_ count_) {
    line_<T_>(out_, reflectable_<T_> ? 'a' : kind_of_<T_>(), sizeof(T_), count_);
    if constexpr (kind_of_<T_>() == 'p') {
        using P_ = typename traits_<T_>::pointee_;
        // An opaque pointee may be incomplete.
        if constexpr (kind_of_<P_>() == 'o') line_<P_>(out_, 'o', 0, 1);
        else line_<P_>(out_, kind_of_<P_>(), sizeof(P_), 1);
    }
}

template <class Kernel_> struct parameters_;
template <class... T_> struct parameters_<void (*)(T_...)> {
    template <class Text_> static __host__ __device__ constexpr Text_ write_() {
        Text_ out_;
        (describe_<T_>(out_, 1), ...);
        return out_;
    }
};
template <class... T_> struct parameters_<void (*)(T_...) noexcept> : parameters_<void (*)(T_...)> {};

template <word_ Index_, class Kernel_> struct nth_;
template <word_ Index_, class H_, class... T_> struct nth_<Index_, void (*)(H_, T_...)> : nth_<Index_ - 1, void (*)(T_...)> {};
template <class H_, class... T_> struct nth_<0, void (*)(H_, T_...)> { using type_ = H_; };

template <word_... W_> struct packed_ {};

// 0, 1, ..., N - 1, by halves to keep the recursion shallow.
template <class A_, class B_> struct joined_;
template <word_... A_, word_... B_> struct joined_<packed_<A_...>, packed_<B_...>> {
    using type_ = packed_<A_..., (sizeof...(A_) + B_)...>;
};
template <word_ N_> struct indices_ : joined_<typename indices_<N_ / 2>::type_, typename indices_<N_ - N_ / 2>::type_> {};
template <> struct indices_<0> { using type_ = packed_<>; };
template <> struct indices_<1> { using type_ = packed_<0>; };

// The number of a question, then what `Writer_` writes.
template <word_ Id_, class Writer_> struct answer_ {
    static constexpr word_ words_ = (Writer_::template write_<text_<0>>().length_ + 7) / 8;
    static constexpr text_<words_> written_ = Writer_::template write_<text_<words_>>();
    template <word_... I_> static __host__ __device__ packed_<Id_, written_.words_[I_]...> pack_(packed_<I_...>);
    using type_ = decltype(pack_(typename indices_<words_>::type_()));
};

template <class Packed_> __global__ void carrier_() {}

#ifdef GRAPHLAUNCH_MEMBERS

// `members_(rank_<MAX>(), value, visitor)` shows the visitor the members of an aggregate. There is an overload for
// each count; the one with the most empty braces that still initialise the aggregate wins.
template <int N_> struct rank_ : rank_<N_ - 1> {};
template <> struct rank_<0> {};
GRAPHLAUNCH_MEMBERS

// Hands each leaf, or array of leaves, to `sink_`. A bit-field or a union does not compile, as it should not.
template <class Sink_> struct visitor_ {
    Sink_& sink_;

    template <class M_> __host__ __device__ constexpr void member_(M_& m_) {
        using E_ = typename run_<M_>::element_;
        if constexpr (!reflectable_<E_>) sink_.template leaf_<E_>((const volatile void*)&m_, run_<M_>::count_);
        else if constexpr (__is_class(M_)) members_(rank_<GRAPHLAUNCH_MAX_MEMBERS>(), m_, *this);
        else for (word_ i_ = 0; i_ < sizeof m_ / sizeof m_[0]; ++i_) member_(m_[i_]);
    }
    template <class... M_> __host__ __device__ constexpr void all_(M_&... m_) { (member_(m_), ...); }
};

template <class Sink_, class T_> __host__ __device__ constexpr Sink_ visit_(T_& value_) {
    Sink_ sink_;
    visitor_<Sink_>{sink_}.member_(value_);
    return sink_;
}

template <class Text_> struct lines_ {
    Text_ out_;
    template <class E_> __host__ __device__ constexpr void leaf_(const volatile void*, word_ count_) {
        describe_<E_>(out_, count_);
    }
};

template <word_ N_> struct addresses_ {
    const volatile void* at_[N_ + 1] = {};
    word_ count_ = 0;
    template <class> __host__ __device__ constexpr void leaf_(const volatile void* address_, word_) {
        if (count_ + 1 <= N_) at_[count_] = address_;
        ++count_;
    }
};

template <class T_> struct fields_ {
    template <class Text_> static __host__ __device__ constexpr Text_ write_() {
        T_ value_{};
        return visit_<lines_<Text_>>(value_).out_;
    }
    static __host__ __device__ constexpr word_ count_() {
        T_ value_{};
        return visit_<addresses_<0>>(value_).count_;
    }
};

template <class T_> using table_ = addresses_<fields_<T_>::count_()>;

#endif

}  // namespace graphlaunch_probe
