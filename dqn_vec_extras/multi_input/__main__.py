from dqn_vec_extras.multi_input import main

if __name__ == "__main__":
    main()
